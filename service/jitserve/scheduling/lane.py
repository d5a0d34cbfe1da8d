"""One function's way to its engines: a queue, and a pool on each device."""

from collections.abc import Sequence
from dataclasses import dataclass

from jitserve.scheduling.call import Call
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.queue import CallQueue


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
        self, name: str, pools: Sequence[Pool], queue: CallQueue, batching: Batching, bounded: bool
    ) -> None:
        self.name = name
        self.pools = pools
        self.queue = queue
        self.batching = batching
        self.running = 0
        self.output_bytes = 0
        """Of results that are still to be encoded."""
        # The event loop is not one of a pinned device's threads, and must not wait for a GPU.
        devices = [pool.workers.device for pool in pools]
        self.may_run_inline = bounded and not any(each.cpus or each.is_gpu for each in devices)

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
        return self.queue.next_batch(rows)


def _load(pool: Pool) -> tuple[float, float]:
    """Among equally busy devices, the one that has waited longest goes first."""
    return pool.workers.running / pool.workers.device.cores, pool.last_run_at
