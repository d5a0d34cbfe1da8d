"""The one table from error to HTTP status."""

import orjson

from jitserve.core.errors import SlowUploadError, report, row_for
from jitserve.transports.http.codecs.messages import JSON, Headers, Reply
from jitserve_engines import errors

_STATUSES: dict[type[BaseException], int] = {
    errors.TooLargeError: 413,
    MemoryError: 413,
    errors.InputError: 400,
    errors.LoadError: 400,
    errors.UnauthorizedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    SlowUploadError: 408,
    errors.UnavailableError: 503,
    errors.DeviceError: 503,
    errors.DeadlineError: 504,
}
_EXTRA_HEADERS: dict[int, Headers] = {
    401: ((b"www-authenticate", b"Bearer"), (b"www-authenticate", b'Basic realm="jitserve"')),
    503: ((b"retry-after", b"1"),),
}


def error_reply(error: BaseException, request_id: str) -> Reply:
    return message_reply(status_of(error), report(error, request_id))


def message_reply(status: int, message: str, headers: Headers = ()) -> Reply:
    body = orjson.dumps({"error": message})
    return Reply(status, body, headers_for(status) + headers)


def status_of(error: BaseException) -> int:
    return row_for(error, _STATUSES, 500)


def headers_for(status: int) -> Headers:
    """Of an error in JSON."""
    return JSON + _EXTRA_HEADERS.get(status, ())
