"""Every error that jitserve raises on purpose.

A message says what arrived, what was expected and what to do next.
"""

from collections.abc import Mapping, Sequence


class Error(Exception):
    """The root of the tree."""


class LoadError(Error):
    """Files or settings are missing, damaged or ambiguous."""


class UnsupportedError(LoadError):
    """Functions use ops or attribute values that cannot be computed exactly."""

    def __init__(self, problems: Mapping[str, Sequence[str]], of_layer: bool = False) -> None:
        super().__init__(problems)
        self.problems = problems
        """Every problem, by function name."""
        self.of_layer = of_layer
        """Whether they are known to be those of a Paddle layer."""

    def __str__(self) -> str:
        reports = (
            f"function '{function}' cannot be computed exactly: {'; '.join(problems)}."
            for function, problems in self.problems.items()
        )
        advice = "Export the model again without these."
        if self.of_layer:
            advice = "Save the layer without these, or exclude the function in jitserve.toml."
        return " ".join([*reports, advice])


class GraphError(Error):
    """A graph that is being built has a mistake."""


class ToleranceError(Error):
    """A lower precision changes the outputs by more than was allowed."""


class DeviceError(Error):
    """A device is not usable, or has failed. Never caused by a call's input."""


class InputError(Error, ValueError):
    """The caller's input does not fit the function."""


class TooLargeError(InputError):
    """The input, or the memory that it needs, is beyond a limit."""


class NotFoundError(Error, LookupError):
    """No model, version, function or attribute has that name."""


class DeadlineError(Error, TimeoutError):
    """A call was stopped: its deadline passed, or its caller left."""


class UnavailableError(Error):
    """The server is overloaded or not ready. Trying again later can succeed."""


class ShortageError(UnavailableError):
    """Memory that would fit in an idle server is not free just now."""

    def __init__(self, message: str, nbytes: int = 0) -> None:
        super().__init__(message)
        self.nbytes = nbytes
        """How much must be free for another try."""


class UnauthorizedError(Error):
    """The request has no valid API key."""


class ForbiddenError(Error):
    """The request is not allowed, with this key or on this server."""
