"""Decides whose fault it is when a function fails."""

from jitserve.core.errors import CallError
from jitserve_engines.errors import (
    DeadlineError,
    Error,
    InputError,
    TooLargeError,
    UnavailableError,
)


class FunctionError(Error):
    """The owner's code failed. The cause goes to the log only."""


class InnerInputError(InputError):
    """An inner call refused a value that the function made, so the caller is not to blame."""


def ended() -> DeadlineError:
    return DeadlineError("the request has ended: its deadline passed, or its caller left.")


def blame(error: BaseException, are_given: bool) -> BaseException:
    """An inner call refused values. That is the sender's mistake if they are the sender's."""
    if are_given or not isinstance(error, InputError) or isinstance(error, TooLargeError):
        return error
    return InnerInputError(str(error))


def for_caller(error: BaseException, function: str) -> Exception:
    """What the caller of `function` gets when `error` leaves it."""
    while isinstance(error, BaseExceptionGroup) and isinstance(error.exceptions[0], Error):
        error = error.exceptions[0]  # As a TaskGroup wraps it.
    passes = InputError | UnavailableError | DeadlineError | CallError | FunctionError
    if isinstance(error, passes | MemoryError) and not isinstance(error, InnerInputError):
        return error
    failure = FunctionError(f"'{function}' raised {type(error).__name__}.")
    failure.__cause__ = error
    return failure
