"""Says when to keep the event loop awake, for a caller who comes back at once.

Waking a core that has gone to sleep takes longer than a small call, and as much processor time.
"""

_LONGEST_PAUSE = 0.0002


class Polling:
    """It costs nothing while callers pause for longer."""

    def __init__(self) -> None:
        self._idle_from = 0.0
        self._is_prompt = self._has_had_call = False

    def note_call(self, now: float) -> None:
        self._is_prompt, self._has_had_call = now < self._idle_from + _LONGEST_PAUSE, True

    def goes_on(self, now: float) -> bool:
        """After a turn that left nothing to do."""
        if self._has_had_call:
            self._idle_from, self._has_had_call = now, False
        return self._is_prompt and now < self._idle_from + _LONGEST_PAUSE
