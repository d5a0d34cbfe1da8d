"""What a Python process's answers to probes say about it."""

import math
from time import monotonic

FROZEN_SECONDS = 5.0
_STALL_SECONDS = 0.6
_SATURATED_SHARE = 0.6  # Of a core.
_SATURATED_SECONDS = 2.0  # So long that is remembered.


class Probes:
    """Each of its two parts, the interpreter and the event loop, has at most one probe open."""

    def __init__(self) -> None:
        self._asked_at = self._loop_asked_at = math.inf
        self._answered_at = self._saturated_at = -math.inf
        self._cpu_seconds = 0.0

    @property
    def was_saturated(self) -> bool:
        """Whether its interpreter has lately had little time to spare."""
        return monotonic() - self._saturated_at < _SATURATED_SECONDS

    @property
    def is_frozen(self) -> bool:
        """Whether its interpreter has not answered for a long time."""
        return monotonic() - self._asked_at > FROZEN_SECONDS

    def ask(self) -> bool:
        """Whether to send a probe."""
        if self._asked_at != math.inf:
            return False
        self._asked_at = monotonic()
        self._loop_asked_at = min(self._loop_asked_at, self._asked_at)
        return True

    def note_alive(self, cpu_seconds: float) -> None:
        now = monotonic()
        if cpu_seconds - self._cpu_seconds > _SATURATED_SHARE * (now - self._answered_at):
            self._saturated_at = now
        self._asked_at, self._answered_at, self._cpu_seconds = math.inf, now, cpu_seconds

    def note_loop_alive(self) -> None:
        self._loop_asked_at = math.inf

    def is_stalled(self, is_async: bool = False) -> bool:
        """Whether calls of that kind have been unable to run for a while."""
        asked_at = min(self._asked_at, self._loop_asked_at) if is_async else self._asked_at
        return monotonic() - asked_at > _STALL_SECONDS
