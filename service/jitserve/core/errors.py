"""The errors of serving, beside those of the engines, and what a caller is told of any error."""

import logging
from collections.abc import Mapping
from typing import TypeVar

from jitserve_engines import errors

log = logging.getLogger(__name__)

T = TypeVar("T")


class SlowUploadError(errors.Error):
    """A body did not arrive in time."""


class CallError(errors.Error):
    """`context.call` named a function that does not exist, or one that closes a cycle."""


_OUTCOMES: dict[type[BaseException], str] = {
    **dict.fromkeys(
        (
            *(MemoryError, errors.InputError, errors.LoadError, errors.NotFoundError),
            *(errors.UnauthorizedError, errors.ForbiddenError, SlowUploadError),
        ),
        "invalid",
    ),
    errors.UnavailableError: "overloaded",
    errors.DeviceError: "error",
    errors.DeadlineError: "timeout",
}
_EXPECTED = tuple(_OUTCOMES)


def row_for(error: BaseException, table: Mapping[type[BaseException], T], otherwise: T) -> T:
    """An error takes the row of its nearest class."""
    for kind in type(error).__mro__:
        if kind in table:
            return table[kind]
    return otherwise


def outcome_of(error: BaseException) -> str:
    """How the metrics count it."""
    return row_for(error, _OUTCOMES, "error")


def report(error: BaseException, request_id: str) -> str:
    """The message for the caller. An unexpected error goes to the log, and the caller gets only
    the id to find it by."""
    if isinstance(error, MemoryError):
        return "there is not enough memory for this request."
    if isinstance(error, _EXPECTED):
        return str(error).encode(errors="replace").decode()
    fields = {"request_id": request_id}
    log.error("a request failed unexpectedly", exc_info=error, extra={"fields": fields})
    what = str(error) if isinstance(error, CallError) else "internal error."
    return f"{what} The log has it under id {request_id}.".encode(errors="replace").decode()
