"""What a Python process's answers to probes say about it."""

import math
from time import monotonic

_STALL_SECONDS = 0.6
_BUSY_SHARE = 0.3  # Of a core. It gets less than all of one on a busy machine.


class Probes:
    """Each of its two parts, the interpreter and the event loop, has at most one probe open."""

    def __init__(self) -> None:
        self.computed = 0.0
        """The CPU seconds that it has now taken without a pause."""
        self._asked_at = self._loop_asked_at = math.inf
        self._answered_at = self._cpu_seconds = 0.0

    def ask(self) -> bool:
        """Whether to send a probe."""
        if self._asked_at != math.inf:
            return False
        self._asked_at = monotonic()
        self._loop_asked_at = min(self._loop_asked_at, self._asked_at)
        return True

    def note_alive(self, cpu_seconds: float) -> None:
        now, spent = monotonic(), cpu_seconds - self._cpu_seconds
        is_busy = spent > _BUSY_SHARE * (now - self._answered_at)
        self.computed = self.computed + spent if is_busy else 0.0
        self._asked_at, self._answered_at, self._cpu_seconds = math.inf, now, cpu_seconds

    def note_loop_alive(self) -> None:
        self._loop_asked_at = math.inf

    def is_stalled(self, is_async: bool = False) -> bool:
        """Whether calls of that kind have been unable to run for a while."""
        asked_at = min(self._asked_at, self._loop_asked_at) if is_async else self._asked_at
        return monotonic() - asked_at > _STALL_SECONDS
