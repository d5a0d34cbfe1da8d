"""Counters that the event loop alone updates, so they need no lock."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

SECONDS = (
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05),
    *(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)
ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)

OUTCOMES = ("ok", "invalid", "overloaded", "timeout", "cancelled", "error")


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    @property
    def count(self) -> int:
        return sum(self.counts)


class RunStatistics:
    """What one pool has run."""

    def __init__(self) -> None:
        self.queue_seconds = Histogram(SECONDS)
        self.compute_seconds = Histogram(SECONDS)
        self.batch_rows = Histogram(ROWS)
        self.scratch_drops: Counter[str] = Counter()


class CallStatistics:
    """How the requests for one function on one device ended."""

    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self.seconds = Histogram(SECONDS)
        """From the first byte to the reply, of successful requests, as are the sums below."""
        self.samples = 0
        self.decode_seconds = 0.0
        self.queue_seconds = 0.0
        self.compute_seconds = 0.0
        self.encode_seconds = 0.0
        self.failed_seconds = 0.0
        self.last_at = 0.0
