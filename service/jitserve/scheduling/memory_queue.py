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
    """`held` is what its call has already, which must fit together with `nbytes`."""

    __slots__ = ("_waits", "ends_at", "fail", "held", "nbytes", "retry")

    def __init__(
        self,
        waits: "set[MemoryWait]",
        nbytes: int,
        held: int,
        ends_at: float,
        retry: Callable[[], None],
        fail: Callable[[Exception], None],
    ) -> None:
        super().__init__("")
        self._waits = waits
        self.nbytes, self.held, self.ends_at = nbytes, held, ends_at
        self.retry, self.fail = retry, fail

    def cancel(self) -> None:
        """It lets go of its call's data at once."""
        self._waits.discard(self)
        self.retry, self.fail = lambda: None, lambda _: None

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
        held: int,
        retry: Callable[[], None],
        fail: Callable[[Exception], None],
    ) -> MemoryWait:
        """One of the two is called later, unless the wait is cancelled."""
        if not call.waits_until:
            now = monotonic()
            seconds = min(PATIENCE_SECONDS, _SHARE_OF_DEADLINE * (call.expires_at - now))
            call.waits_until = now + seconds
        shortage.__traceback__ = None  # Its frames hold what the last try took, in a cycle.
        wait = MemoryWait(self.waits, shortage.nbytes, held, call.waits_until, retry, fail)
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
            if wait not in self.waits:  # An earlier step has cancelled it.
                continue
            retry, fail, whole = wait.retry, wait.fail, wait.nbytes + wait.held
            if wait.nbytes <= room and now < wait.ends_at:
                room -= wait.nbytes
                wait.cancel()
                retry()
            elif whole > ceiling or now >= wait.ends_at:
                wait.cancel()
                fail(budget.refusal(whole, "the call"))
            else:
                unmet = max(unmet, wait.nbytes)
        if unmet:
            budget.want(unmet)
        self._lengths.own[0] = len(self.waits)
        return bool(self.waits)
