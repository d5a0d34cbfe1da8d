"""Counts crashes, and takes a function that keeps causing them out of service."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from time import monotonic

from jitserve.core.crashes import Crash
from jitserve.scheduling.running import Work

log = logging.getLogger(__name__)

CRASHES = 3
MINUTES = 10.0
"""So long a crash is held against a function, and so long a quarantine lasts."""


class Quarantine:
    """It goes by a function of one load, so a version that is loaded again starts afresh."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.reasons: dict[Work, str] = {}
        """For the functions that are in quarantine."""
        self.counts: Counter[tuple[str, str, str]] = Counter()
        """Of crashes, by model, function and cause. The names are empty if they are not known."""
        self._on_change = on_change
        self._recent: dict[float, Crash] = {}  # By their time.

    def note(self, crash: Crash) -> None:
        if not crash.is_fault:
            return
        culprit, now = crash.culprit, monotonic()
        self.counts[*((culprit.model, culprit.function) if culprit else ("", "")), crash.cause] += 1
        self._recent = {at: each for at, each in self._recent.items() if now - at < 60 * MINUTES}
        if self.reasons.keys().isdisjoint(crash.suspects):  # Or it is explained already.
            self._recent[now] = crash
            for work in crash.suspects:
                if work.function and self._keeps_crashing(work):
                    self._begin(work, crash.cause)
        self._on_change()

    def _keeps_crashing(self, work: Work) -> bool:
        """Having only ever run beside other suspects proves nothing."""
        crashes = [each for each in self._recent.values() if work in each.suspects]
        return len(crashes) >= CRASHES and any(each.culprit == work for each in crashes)

    def _begin(self, work: Work, cause: str) -> None:
        self._recent = {at: each for at, each in self._recent.items() if work not in each.suspects}
        self.reasons[work] = (
            f"'{work.model}.{work.function}' version {work.version} is in quarantine, because it "
            f"crashed its process {CRASHES} times (last with {cause}). It serves again after "
            f"{MINUTES:g} minutes, or once the model is loaded again."
        )
        log.error("%s", self.reasons[work])
        asyncio.get_running_loop().call_later(60 * MINUTES, self._end, work)

    def _end(self, work: Work) -> None:
        del self.reasons[work]
        log.info(
            "the quarantine of %s.%s version %s is over", work.model, work.function, work.version
        )
        self._on_change()
