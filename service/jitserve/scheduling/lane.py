"""One function's way to its engines: a queue, and a pool on each device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jitserve.scheduling.batch import Batch
from jitserve.scheduling.call import Call
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.queue import CallQueue

_FADE = 0.99
_WORTH_A_CORE_SECONDS = 0.002


@dataclass(frozen=True)
class Batching:
    enabled: bool
    reason: str
    """Why it is on or off, for people."""
    max_rows: int = 64
    forced: bool = False
    """Whether to join calls even where that measures no faster."""


class Lane:
    """The pools share the queue, so a call goes to whichever device is free first."""

    def __init__(
        self,
        name: str,
        pools: Sequence[Pool],
        queue: CallQueue,
        batching: Batching,
        bounded: bool,
        required_inputs: float = math.inf,
    ) -> None:
        self.name = name
        self.pools = pools
        self.queue = queue
        self.batching = batching
        self.bounded = bounded
        self.required_inputs = required_inputs
        """A call with more inputs than that gives optional ones."""
        self.runs: dict[Batch, Pool] = {}
        """What is under way on worker threads."""
        self._crowd = 0.0  # The most calls that it has held lately.
        self._places = sum(min(pool.size, pool.workers.device.cores) for pool in pools)
        self.output_bytes = 0
        """Of results that are still to be encoded."""
        # The event loop is not one of a pinned device's threads, and must not wait for a GPU.
        devices = [pool.workers.device for pool in pools]
        self.may_run_inline = bounded and not any(each.cpus or each.is_gpu for each in devices)

    @property
    def running(self) -> int:
        return len(self.runs)

    @property
    def usable_pools(self) -> list[Pool]:
        return [pool for pool in self.pools if pool.workers.failure is None]

    def free_pool(self) -> Pool | None:
        """A pool with a free clone, on the device with the most spare cores."""
        best = None
        for pool in self.pools:
            usable = pool.free and pool.workers.failure is None
            if usable and (best is None or _load(pool) < _load(best)):
                best = pool
        return best

    def next_batch(self, pool: Pool) -> list[Call]:
        first = self.queue.oldest()
        if len(self.queue.calls) == 1 or not first.rows:
            return [first]
        rows = self.batching.max_rows
        if not self.batching.forced:
            rows = pool.costs.rows_worth_joining(first.key, first.rows, rows)
            rows = min(rows, self._share(pool, first) or rows)
        return self.queue.next_batch(rows)

    def _share(self, pool: Pool, first: Call) -> int | None:
        """One core's part of the callers, in rows, if that is a run long enough to be worth it.

        A run that took them all would leave the other cores idle, and then the engines too while
        the event loop answers everybody at once.
        """
        taken = sum(len(each.calls) for batch in self.runs for each in (batch, *batch.follower))
        self._crowd = max(self._crowd * _FADE, len(self.queue.calls) + taken)
        rows = first.rows * math.ceil(self._crowd / self._places)
        seconds = pool.costs.seconds(first.key, rows, False)
        return rows if seconds is not None and seconds > _WORTH_A_CORE_SECONDS else None


def _load(pool: Pool) -> tuple[float, float]:
    """Among equally busy devices, the one that has waited longest goes first."""
    return pool.workers.running / pool.workers.device.cores, pool.last_run_at
