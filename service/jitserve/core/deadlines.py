"""One timer for all requests. A timer for each would cost more than a small model's run."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic

from jitserve.core.request import Request

_SHORTEST_WAIT = 0.002


class Deadlines:
    def __init__(self, expire: Callable[[Request], None]) -> None:
        self.watched: set[Request] = set()
        self._expire = expire
        self._timer: asyncio.TimerHandle | None = None
        self._fires_at = math.inf

    def watch(self, request: Request, seconds: float) -> None:
        """Let it last so long from its start. Its caller may shorten that, but not lengthen it."""
        if request.timeout < seconds:
            seconds = request.timeout
        request.expires_at = moment = request.started_at + seconds
        self.watched.add(request)
        if moment < self._fires_at:
            self._set_timer(moment)

    def _set_timer(self, moment: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._fires_at = moment
        wait = max(moment - monotonic(), _SHORTEST_WAIT)
        self._timer = asyncio.get_running_loop().call_later(wait, self._fire)

    def _fire(self) -> None:
        self._timer, self._fires_at = None, math.inf
        now = monotonic()
        for request in [each for each in self.watched if each.expires_at <= now]:
            self.watched.discard(request)
            self._expire(request)
        if self.watched:
            self._set_timer(min(request.expires_at for request in self.watched))
