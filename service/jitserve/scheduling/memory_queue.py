"""The calls that wait for memory. They hold no thread and no core meanwhile."""

from collections.abc import Callable
from operator import attrgetter
from time import monotonic

from jitserve.scheduling.budget import PATIENCE_SECONDS, Budget
from jitserve.scheduling.call import Call, Execution
from jitserve.scheduling.shared import Table
from jitserve_engines.errors import ShortageError

_SHARE_OF_DEADLINE = 0.8  # A refusal that names its cause is better than a timeout.


class MemoryWait(Execution):
    __slots__ = ("_waits", "ends_at", "give_up", "nbytes", "retry")

    def __init__(
        self,
        waits: "set[MemoryWait]",
        nbytes: int,
        ends_at: float,
        retry: Callable[[], None],
        give_up: Callable[[], None],
    ) -> None:
        super().__init__("")
        self._waits = waits
        self.nbytes, self.ends_at = nbytes, ends_at
        self.retry, self.give_up = retry, give_up

    def cancel(self) -> None:
        """It lets go of its call's data at once."""
        self._waits.discard(self)
        self.retry = self.give_up = lambda: None

    stop_if_unwanted = cancel


class MemoryQueue:
    """Use it only on the event loop."""

    def __init__(self, budget: Budget, table: Table) -> None:
        self.waits: set[MemoryWait] = set()
        self._budget = budget
        self._lengths = table.gauges(1)

    @property
    def depth(self) -> int:
        """Over all workers."""
        return int(self._lengths.totals()[0])

    def add(
        self,
        call: Call,
        shortage: ShortageError,
        retry: Callable[[], None],
        fail: Callable[[ShortageError], None],
    ) -> MemoryWait:
        """One of the two is called later, unless the wait is cancelled."""
        if not call.waits_until:
            now = monotonic()
            seconds = min(PATIENCE_SECONDS, _SHARE_OF_DEADLINE * (call.expires_at - now))
            call.waits_until = now + seconds
        # A new one, because the frames of the old one hold what the last try had allocated.
        refusal = ShortageError(str(shortage), shortage.nbytes)
        wait = MemoryWait(
            self.waits, refusal.nbytes, call.waits_until, retry, lambda: fail(refusal)
        )
        self.waits.add(wait)
        return wait

    def serve(self) -> bool:
        """Let as many try again as there is room for, those that must give up soonest first.

        Returns whether any still wait.
        """
        if not self.waits:
            self._lengths.own[0] = 0
            return False
        budget, now, unmet = self._budget, monotonic(), 0
        room, ceiling = budget.room(), budget.ceiling
        for wait in sorted(self.waits, key=attrgetter("ends_at")):
            if now >= wait.ends_at:
                budget.refusals.add("no_room")
                step = wait.give_up
            elif wait.nbytes <= room:
                room, step = room - wait.nbytes, wait.retry
            elif wait.nbytes > ceiling:  # A load has taken its room, and it will be told so.
                step = wait.retry
            else:
                unmet = max(unmet, wait.nbytes)
                continue
            if wait in self.waits:
                wait.cancel()
                step()
        if unmet:
            budget.want(unmet)
        self._lengths.own[0] = len(self.waits)
        return bool(self.waits)
