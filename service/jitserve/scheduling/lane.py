"""One function's way to its engines: a queue, and a pool on each device."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from jitserve.scheduling.batch import Batch
from jitserve.scheduling.call import Call
from jitserve.scheduling.inlining import longest_in_a_backlog
from jitserve.scheduling.pool import EnginePool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.slicing import SlicedRun
from jitserve_engines.tensors.signature import Shapes

GATHERING_SECONDS = 0.001
"""So long at a time, a busy server lets a small batch wait for more calls."""

_WORTH_GATHERING_SECONDS = 0.0002
_LONGEST_WAIT_SECONDS = 0.004
_FADE = 0.99
_WORTH_A_CORE_SECONDS = 0.002
_LINE_SECONDS = 0.01
_SLICE_SECONDS = 0.015  # Beside other calls, a bulk call keeps a clone so long at a time.
_FEWEST_SLICES = 3  # A shorter call holds nobody up for long, and is quicker in one piece.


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
        self, queue: CallQueue, pools: Sequence[EnginePool], batching: Batching, bounded: bool
    ) -> None:
        self.name = queue.name
        self.queue = queue
        self.pools = pools
        self.batching = batching
        self.bounded = bounded
        self.runs: dict[Batch, EnginePool] = {}
        """What is under way on this worker's threads."""
        self.output_bytes = 0
        """Of results that are still to be encoded."""
        self._recent_calls = 0.0  # The most that it has held at once lately.
        self._places = sum(min(pool.size, pool.cores.device.cores) for pool in pools)
        # The event loop is not one of a pinned device's threads, and must not wait for a GPU.
        devices = [pool.cores.device for pool in pools]
        self.may_run_inline = bounded and all(each.on_host and not each.cpus for each in devices)

    def free_pools(self) -> Sequence[EnginePool]:
        """The pools with a free clone, those on the devices with the most spare cores first."""
        pools = self.pools
        if len(pools) == 1:
            return pools if pools[0].free and pools[0].cores.failure is None else ()
        return sorted((p for p in pools if p.free and p.cores.failure is None), key=_load)

    def next_batch(self, pool: EnginePool) -> list[Call]:
        first = self.queue.first()
        if first.rows > self.batching.max_rows or type(first.parent) is SlicedRun:
            first = self._first_slice(pool, first)
        if len(self.queue.calls) == 1 or not first.rows:
            self._recent_calls *= _FADE
            return [first]
        rows = self.batching.max_rows
        if not self.batching.forced:
            backlog = len(self.queue.calls), longest_in_a_backlog(pool, self.queue)
            rows = pool.costs.rows_worth_joining(first.key, first.rows, rows, *backlog)
            rows = min(rows, self._share(pool, first) or rows)
            if self.queue.is_mixed:
                rows = min(rows, pool.costs.rows_within(first.key, _SLICE_SECONDS))
        return self.queue.next_batch(rows)

    def expects_more(self, pool: EnginePool, calls: list[Call]) -> bool:
        """Whether the callers of the last batches are likely to be back in a moment.

        Where a run's time goes into reading its weights, the first of them would cost as much as
        all the rest. That matters only while every core is needed.
        """
        first, count = calls[0], len(calls)
        if count < len(self.queue.calls) or 4 * count >= 3 * self._recent_calls:
            return False
        if self.runs:
            return self._waits_for_a_partner(pool, first, count)
        now = monotonic()
        return (
            self.may_run_inline
            and now < first.queued_at + GATHERING_SECONDS / 2
            and pool.costs.saved_by_joining(first.key, first.rows) > _WORTH_GATHERING_SECONDS
            and pool.cores.has_busy_worker_on_each(now)
        )

    def _waits_for_a_partner(self, pool: EnginePool, first: Call, count: int) -> bool:
        """Before it takes the last core, and no longer than one shared run would save."""
        slots = pool.cores.slots
        if first.is_bulk or slots.busy != slots.size - 1:
            return False
        if count * self._places >= self._recent_calls:  # It has a core's share of the callers.
            return False
        saved = min(pool.costs.saved_by_pairing(first.key, first.rows), _LONGEST_WAIT_SECONDS)
        return saved > GATHERING_SECONDS and monotonic() < first.queued_at + saved

    def take_line(self, pool: EnginePool) -> list[list[Call]]:
        """Take the next batches out of the queue, for a clone to run one after another.

        Each run leaves the processor's caches cold for the event loop, which then takes several
        times as long over a request. So in a long queue, a few short runs share one report.
        """
        line: list[list[Call]] = []
        waiting, seconds = self.queue.calls, 0.0
        to_leave = len(waiting) // 2
        while not line or len(waiting) > to_leave:
            calls = self.next_batch(pool)
            rows = sum([call.rows for call in calls])
            seconds += pool.costs.seconds(calls[0].key, rows, False) or math.inf
            # The queue's last batch may still grow.
            if len(calls) == len(waiting) or (line and seconds > _LINE_SECONDS):
                break
            self.queue.remove(calls)
            line.append(calls)
        return line

    def _first_slice(self, pool: EnginePool, call: Call) -> Call:
        """A long call is cut, if its graph proves that its rows are independent."""
        rows = pool.costs.rows_within(call.key, _SLICE_SECONDS)
        if isinstance(run := call.parent, SlicedRun):
            if 2 * call.rows > 3 * rows:  # Or a sliver would be left.
                run.cut(call, rows)
        elif call.rows >= _FEWEST_SLICES * rows and not self.batching.forced:
            SlicedRun(call, self.queue, pool.device).cut(call, rows)
        return self.queue.first()

    def _share(self, pool: EnginePool, first: Call) -> int | None:
        """One core's part of the callers, in rows, if that is a run long enough to be worth it.

        A run that took them all would leave the other cores idle, and then the engines too while
        the event loop answers everybody at once.
        """
        taken = sum(len(each.calls) for batch in self.runs for each in (batch, *batch.followers))
        self._recent_calls = max(self._recent_calls * _FADE, len(self.queue.calls) + taken)
        places = max(1.0, self._places / pool.cores.slots.contenders)
        rows = first.rows * math.ceil(self._recent_calls / places)
        seconds = pool.costs.seconds(first.key, rows, False)
        if seconds is None or seconds <= _WORTH_A_CORE_SECONDS:
            return None
        if first.is_bulk and len(self.queue.calls) <= self.batching.max_rows:
            # The calls of one request differ in size, and it waits for the core that ends last.
            part = self._work_left(pool) / places / pool.costs.seconds_a_row(first.key)
            return min(rows, math.ceil(part))
        return rows

    def _work_left(self, pool: EnginePool) -> float:
        """In seconds of one core."""
        cost, now, rows = pool.costs.seconds_a_row, monotonic(), Counter[Shapes]()
        for call in self.queue.calls:
            rows[call.key] += call.rows
        seconds = sum(cost(key) * count for key, count in rows.items())
        for run in self.runs:
            whole = sum(cost(each.calls[0].key) * each.rows for each in (run, *run.followers))
            seconds += max(0.0, whole - (now - (run.started_at or now)))
        return seconds


def _load(pool: EnginePool) -> tuple[float, float]:
    """Among equally busy devices, the one that has waited longest goes first."""
    return pool.cores.slots.busy / pool.cores.device.cores, pool.last_run_at
