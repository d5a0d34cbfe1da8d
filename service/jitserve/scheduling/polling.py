"""Keeps the event loop awake for a caller who comes back at once.

Waking a core that has gone to sleep takes longer than a small call, and as much processor time.
"""

import asyncio
from time import monotonic

_LONGEST_PAUSE = 0.0002


class Polling:
    """It costs nothing while callers pause for longer."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle_from = self._until = 0.0
        self._is_prompt = False

    def note_call(self, now: float) -> None:
        self._is_prompt, self._until = now < self._idle_from + _LONGEST_PAUSE, 0.0

    def note_idle(self, now: float) -> None:
        self._idle_from = now
        if self._is_prompt:
            self._is_prompt, self._until = False, now + _LONGEST_PAUSE
            self._poll()

    def _poll(self) -> None:
        """A loop with a callback to run looks at its sockets without sleeping."""
        if monotonic() < self._until:
            self._loop.call_soon(self._poll)
