"""Why a transfer failed, in words that are safe to show.

A library's own message may quote a signed URL or a key, so none is ever passed on.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from http.client import responses
from typing import TypeVar

from jitserve_engines.errors import LoadError

T = TypeVar("T")

_PAUSES = (0.3, 1.5)  # In seconds, between tries.
_PASSING_STATUSES = (408, 412, 429)
_ADVICE = {401: ". Check the credentials", 403: ". Check the credentials", 404: ". Check the name"}


class Interrupted(LoadError):
    """Another try may succeed."""


def refusal(status: int, code: str = "") -> LoadError:
    """For a server's answer. `code` is its own name for the cause."""
    reason = code if code.isalpha() else responses.get(status, "")
    kind = Interrupted if status >= 500 or status in _PASSING_STATUSES else LoadError
    return kind(f"the server answered {status} {reason}{_ADVICE.get(status, '')}.")


@contextlib.contextmanager
def translated(refusal_in: Callable[[Exception], LoadError | None]) -> Iterator[None]:
    """Any failure becomes a `LoadError`. Each library has many kinds, with no common base."""
    try:
        yield
    except LoadError:
        raise
    except Exception as error:
        raise refusal_in(error) or Interrupted(_kind_and_cause(error)) from None


def retried(attempt: Callable[[], T], seconds: float) -> T:
    """No further try starts after `seconds`."""
    started = time.monotonic()
    for pause in _PAUSES:
        try:
            return attempt()
        except Interrupted:
            if time.monotonic() - started > seconds:
                raise
        time.sleep(pause)
    return attempt()


def _kind_and_cause(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and isinstance(cause.errno, int) and cause.strerror:
            return f"{cause.strerror} ({type(error).__name__})."
        cause = cause.__cause__ or cause.__context__
    return f"{type(error).__name__}."
