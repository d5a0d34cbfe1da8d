"""One timer for all requests. A timer for each would cost more than a small model's run."""

import asyncio
import math
from time import monotonic
from typing import Generic, Protocol, TypeVar

_SHORTEST_WAIT = 0.002


class Expiring(Protocol):
    expires_at: float

    def expire(self) -> None: ...


T = TypeVar("T", bound=Expiring)


class Deadlines(Generic[T]):
    def __init__(self) -> None:
        self.watched: set[T] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._fires_at = math.inf

    def watch(self, item: T) -> None:
        """Call it again whenever `item.expires_at` has moved closer."""
        self.watched.add(item)
        if item.expires_at < self._fires_at:
            self._set_timer(item.expires_at)

    def _set_timer(self, moment: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._fires_at = moment
        wait = max(moment - monotonic(), _SHORTEST_WAIT)
        self._timer = asyncio.get_running_loop().call_later(wait, self._fire)

    def _fire(self) -> None:
        self._timer, self._fires_at = None, math.inf
        now = monotonic()
        for item in [each for each in self.watched if each.expires_at <= now]:
            self.watched.discard(item)
            item.expire()
        if self.watched:
            self._set_timer(min(item.expires_at for item in self.watched))
