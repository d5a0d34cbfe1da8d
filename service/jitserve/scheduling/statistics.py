"""What the metrics count. A worker adds to its own numbers, and reads the sum of everyone's."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from jitserve.scheduling.shared import Numbers, Table, add_each
from jitserve.wire import compiled

SECONDS = (
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)
ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)

OUTCOMES = ("ok", "invalid", "overloaded", "timeout", "cancelled", "error")
SHADOW_OUTCOMES = ("agreed", "differed", "invalid", "timeout", "error", "shed")
GUARD_COUNTS = ("calls", "failed", "refused", "slow")
DROP_CAUSES = ("idle", "runs", "size", "request", "shortage")
RESTART_CAUSES = ("crash", "overrun", "memory")


def _observe(numbers: Numbers, bounds: tuple[float, ...], value: float, /) -> None:
    numbers[bisect_left(bounds, value)] += 1
    numbers[-1] += value


observe = compiled.observe if compiled.IS_BUILT else _observe


class Histogram:
    __slots__ = ("_cells", "bounds", "observe")

    def __init__(self, bounds: tuple[float, ...], table: Table) -> None:
        self.bounds = bounds
        self._cells = table.counters(len(bounds) + 2)  # The buckets, and then the sum.
        self.observe = partial(observe, self._cells.own, bounds)

    def read(self) -> tuple[list[float], float]:
        """The count in each bucket, and the sum of the values."""
        *counts, total = self._cells.totals()
        return counts, total


class Counter:
    """A count for each of a few names."""

    def __init__(self, names: Sequence[str], table: Table) -> None:
        self._names = names
        self.counted_at = table.next_counter
        self._cells = table.counters(len(names))

    def add(self, name: str, amount: float = 1) -> None:
        self._cells.own[self._names.index(name)] += amount

    def read(self) -> dict[str, float]:
        return dict(zip(self._names, self._cells.totals(), strict=True))


class RunStatistics:
    """What one pool has run."""

    def __init__(self, table: Table) -> None:
        self.queue_seconds = Histogram(SECONDS, table)
        self.compute_seconds = Histogram(SECONDS, table)
        self.batch_rows = Histogram(ROWS, table)
        self.scratch_drops = Counter(DROP_CAUSES, table)
        self._scratch = table.gauges(1)

    @property
    def scratch_bytes(self) -> float:
        return self._scratch.totals()[0]

    def note_scratch(self, nbytes: int) -> None:
        self._scratch.own[0] = nbytes


class ShadowStatistics:
    """What became of the copies of calls that were meant for one version."""

    def __init__(self, table: Table) -> None:
        self.outcomes = Counter(SHADOW_OUTCOMES, table)
        self.seconds = Histogram(SECONDS, table)
        self._largest = table.counters(1)

    @property
    def largest_difference(self) -> float:
        return max(self._largest.column(0))

    def add_answer(self, seconds: float, agrees: bool, difference: float) -> None:
        self.seconds.observe(seconds)
        self._largest.own[0] = max(self._largest.own[0], difference)
        self.outcomes.add("agreed" if agrees else "differed")


class CallSums(NamedTuple):
    """Over the calls that succeeded, but for the last."""

    samples: float
    decode_seconds: float
    queue_seconds: float
    compute_seconds: float
    encode_seconds: float
    failed_seconds: float


class CallStatistics:
    """How the requests for one function on one device ended."""

    def __init__(self, table: Table) -> None:
        self.seconds = Histogram(SECONDS, table)
        """From the first byte to the reply, of successful requests."""
        self._failures = Counter(OUTCOMES[1:], table)
        self._sums = table.counters(len(CallSums._fields))
        self._last_at = table.counters(1)

    def add_success(
        self,
        samples: int,
        started_at: float,
        received_at: float,
        queued_at: float,
        run_started_at: float,
        run_ended_at: float,
        ended_at: float,
    ) -> None:
        self.seconds.observe(ended_at - started_at)
        add_each(
            self._sums.own,
            samples,
            queued_at - received_at,
            run_started_at - queued_at,
            run_ended_at - run_started_at,
            ended_at - run_ended_at,
        )
        self._last_at.own[0] = ended_at

    def add_failure(self, outcome: str, started_at: float, ended_at: float) -> None:
        self._failures.add(outcome)
        self._sums.own[-1] += ended_at - started_at
        self._last_at.own[0] = ended_at

    @property
    def outcomes(self) -> dict[str, float]:
        return {"ok": sum(self.seconds.read()[0]), **self._failures.read()}

    @property
    def sums(self) -> CallSums:
        return CallSums(*self._sums.totals())

    @property
    def last_at(self) -> float:
        return max(self._last_at.column(0))
