"""The one table from error to HTTP status, and to the outcome that metrics count."""

import logging

import orjson

from jitserve.api.codecs.messages import JSON, Headers, Reply
from jitserve.functions.errors import CallError
from jitserve_engines import errors

log = logging.getLogger(__name__)


class SlowUploadError(errors.Error):
    """A body did not arrive in time."""


# An error takes the row of its nearest class.
_STATUSES: dict[type[BaseException], tuple[int, str]] = {
    errors.TooLargeError: (413, "invalid"),
    MemoryError: (413, "invalid"),
    errors.InputError: (400, "invalid"),
    errors.LoadError: (400, "invalid"),
    errors.UnauthorizedError: (401, "invalid"),
    errors.ForbiddenError: (403, "invalid"),
    errors.NotFoundError: (404, "invalid"),
    SlowUploadError: (408, "invalid"),
    errors.UnavailableError: (503, "overloaded"),
    errors.DeviceError: (503, "error"),
    errors.DeadlineError: (504, "timeout"),
}
_OUR_FAULT = (500, "error")
_EXTRA_HEADERS: dict[int, Headers] = {
    401: ((b"www-authenticate", b"Bearer"), (b"www-authenticate", b'Basic realm="jitserve"')),
    503: ((b"retry-after", b"1"),),
}


def classify(error: BaseException) -> tuple[int, str]:
    for kind in type(error).__mro__:
        if kind in _STATUSES:
            return _STATUSES[kind]
    return _OUR_FAULT


def error_reply(error: BaseException, request_id: bytes) -> Reply:
    """An unexpected error goes to the log, and the caller gets only the id to find it by."""
    status, _ = classify(error)
    if status == 500:
        fields = {"request_id": request_id.decode()}
        log.error("a request failed unexpectedly", exc_info=error, extra={"fields": fields})
        what = str(error) if isinstance(error, CallError) else "internal error."
        return message_reply(500, f"{what} The log has it under id {request_id.decode()}.")
    if isinstance(error, MemoryError):
        return message_reply(status, "there is not enough memory for this request.")
    return message_reply(status, str(error))


def message_reply(status: int, message: str, headers: Headers = ()) -> Reply:
    body = orjson.dumps({"error": message.encode(errors="replace").decode()})
    return Reply(status, body, JSON + _EXTRA_HEADERS.get(status, ()) + headers)
