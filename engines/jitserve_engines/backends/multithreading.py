"""Decides when a lone run should use all cores, and holds what it then runs on."""

import math
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from jitserve_engines.errors import Error
from jitserve_engines.runtime.memory import release_heap

T = TypeVar("T")

_HEAVY_SECONDS = 0.0004  # Below this, waking other threads costs what they would save.
_HEAVY_WEIGHT_BYTES = 4 << 20


class MultithreadedSession(Generic[T]):
    """A second session with a thread for each core, opened once a function proves heavy.

    A session's thread count is fixed, and a busy server wants one thread a run.
    """

    def __init__(self, open_session: Callable[[], T], cores: int, weight_bytes: int) -> None:
        self._open = open_session
        self._opening = threading.Lock()
        self._slow_runs = 0
        self.opened: T | None = None
        self.possible = cores > 1
        self.pays_from = 0 if weight_bytes >= _HEAVY_WEIGHT_BYTES else math.inf
        """The input size, in bytes, from which runs are known to be heavy."""

    def observe(self, size: int, seconds: float) -> None:
        """Learn from a run on one thread. One slow run may only have met cold caches."""
        self._slow_runs = self._slow_runs + 1 if seconds > _HEAVY_SECONDS else 0
        if self._slow_runs >= 3 or seconds > 10 * _HEAVY_SECONDS:
            self.pays_from = min(self.pays_from, size)
            self._slow_runs = 0

    def get(self) -> T | None:
        """The session, or None while another thread opens it or if it cannot be opened."""
        if self.opened is None and self._opening.acquire(blocking=False):
            try:
                if self.opened is None:
                    self.opened = self._open()
                    release_heap()
            except Error:  # No memory or threads for it; one thread gives the same answers.
                self.possible = False
            finally:
                self._opening.release()
        return self.opened
