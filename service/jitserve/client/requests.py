"""One request: its deadline, its retries, and the exception that a failure becomes.

An `Allowance` never waits. It yields each `HttpRequest` or `Pause`, and a client carries it out.
"""

import asyncio
import contextlib
import json
import math
import random
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, TypeAlias, TypeVar

import httpx

from jitserve.wire import events
from jitserve_engines import errors

TIMEOUT_HEADER = "x-request-timeout"

_ERRORS: dict[int, type[errors.Error]] = {
    400: errors.InputError,
    401: errors.UnauthorizedError,
    403: errors.ForbiddenError,
    404: errors.NotFoundError,
    408: errors.DeadlineError,
    413: errors.TooLargeError,
    422: errors.InputError,
    429: errors.UnavailableError,
    502: errors.UnavailableError,
    503: errors.UnavailableError,
    504: errors.DeadlineError,
}
_NOT_RUN = (429, 503)
_FIRST_PAUSE = 0.1
_LONGEST_OWN_PAUSE = 5.0
_LONGEST_PAUSE = 3600.0
_LONGEST_QUOTE = 200
_GRACE = 0.25
"""Seconds to wait beyond a deadline, because the server's own 504 says more than a timeout."""


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    wait_seconds: float | None = None
    """Seconds until the whole answer must have arrived."""


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    body: bytes
    stream: httpx.Response | None = None
    """Stands in for the body of a stream. Whoever asked for one must close it."""


T = TypeVar("T")
Steps: TypeAlias = Generator[HttpRequest | Pause, Any, T]
"""Gets an `Answer` back for each `HttpRequest`."""


class Allowance:
    """The time and the retries that all requests of one call share."""

    def __init__(self, timeout: float | None, retries: int) -> None:
        self._timeout = timeout
        self._ends_at = time.monotonic() + (timeout or math.inf)
        self._retries = retries
        self._own_pause = _FIRST_PAUSE

    def ask(
        self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Steps[Answer]:
        """POST a body, or else GET. Returns only a 200."""
        while True:
            answer: Answer = yield self._request(path, body, headers or {})
            if answer.status == 200:
                return answer
            error = error_of(answer)
            if answer.status not in _NOT_RUN:
                raise error
            yield self.pause_or_raise(error, _retry_after(answer.headers.get("retry-after", "")))

    def pause_or_raise(self, error: errors.Error, asked: float | None = None) -> Pause:
        """The wait before the next try. Raises `error` if there can be none in time."""
        least = self._own_pause if asked is None else asked
        self._own_pause = min(self._own_pause * 2, _LONGEST_OWN_PAUSE)
        left = min(self._ends_at - time.monotonic(), _LONGEST_PAUSE)
        if not self._retries or least >= left:
            raise error
        self._retries -= 1
        # Callers that were refused together should not come back together.
        return Pause(least + random.uniform(0, min(least / 4, (left - least) / 2)))

    def _request(self, path: str, body: bytes | None, headers: Mapping[str, str]) -> HttpRequest:
        method = "GET" if body is None else "POST"
        if self._timeout is None:
            return HttpRequest(method, path, body, headers)
        if (left := self._ends_at - time.monotonic()) <= 0:
            raise errors.DeadlineError(f"the call's deadline of {self._timeout:g} s passed.")
        headers = {**headers, TIMEOUT_HEADER: f"{max(left, 0.001):.3f}"}
        return HttpRequest(method, path, body, headers, left + _GRACE)


def exchange(http: httpx.Client, request: httpx.Request, wait_seconds: float | None) -> Answer:
    """httpx limits each read, and so would wait for ever on an answer that trickles in."""
    ends_at = time.monotonic() + (wait_seconds or math.inf)
    chunks = []
    if stream := _as_stream(request, response := http.send(request, stream=True)):
        return stream
    with contextlib.closing(response):
        for chunk in response.iter_bytes():
            if time.monotonic() > ends_at:
                raise TimeoutError
            chunks.append(chunk)
    return Answer(response.status_code, response.headers, b"".join(chunks))


async def aexchange(
    http: httpx.AsyncClient, request: httpx.Request, wait_seconds: float | None
) -> Answer:
    async with asyncio.timeout(wait_seconds):
        if stream := _as_stream(request, response := await http.send(request, stream=True)):
            return stream
        async with contextlib.aclosing(response):
            return Answer(response.status_code, response.headers, await response.aread())


def _as_stream(request: httpx.Request, response: httpx.Response) -> Answer | None:
    is_wanted = request.headers.get("accept") == events.MEDIA_TYPE
    if is_wanted and response.headers.get("content-type", "").startswith(events.MEDIA_TYPE):
        return Answer(response.status_code, response.headers, b"", response)
    return None


def error_of(answer: Answer) -> errors.Error:
    """The exception that the server had, with its message."""
    kind = _ERRORS.get(answer.status, errors.Error)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if isinstance(message := json.loads(answer.body)["error"], str):
            return kind(message)
    text = " ".join(answer.body[:_LONGEST_QUOTE].decode(errors="replace").split())
    if location := answer.headers.get("location"):
        text = f"it redirects to {location}"
    return kind(f"the server answered with status {answer.status}: {text or 'no message'}")


@contextlib.contextmanager
def reaching(url: str) -> Iterator[None]:
    """Turns the network's failures into ours."""
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise errors.UnavailableError(
            f"cannot reach {url}: {str(error) or 'no answer'}. Check the URL, and that it is up."
        ) from error
    except (httpx.TimeoutException, TimeoutError) as error:
        raise errors.DeadlineError(f"{url} did not answer before the deadline.") from error
    except httpx.HTTPError as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise errors.UnavailableError(f"the connection to {url} broke: {cause}.") from error


@contextlib.contextmanager
def understanding(what: str) -> Iterator[None]:
    """Turns the failure to read a 200 into an error that does not blame the caller's input."""
    try:
        yield
    except errors.NotFoundError:  # The server's own word, though it is a LookupError.
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise errors.Error(
            f"the server's answer is not {what} ({type(error).__name__}: {error}). Check the URL."
        ) from error


def _retry_after(text: str) -> float | None:
    """The header has seconds or a date."""
    with contextlib.suppress(ValueError):
        return seconds if (seconds := float(text)) >= 0 else None
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return None
