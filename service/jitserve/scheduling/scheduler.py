"""Gives each free core the next batch, in turns among functions."""

import asyncio
import logging
from functools import partial
from time import monotonic, thread_time

from jitserve.scheduling.batch import Batch
from jitserve.scheduling.call import Call
from jitserve.scheduling.lane import Lane
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.scratch import ScratchKeeper, ScratchPolicy
from jitserve.scheduling.workers import Workers
from jitserve_engines.errors import DeviceError, UnavailableError
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Run

log = logging.getLogger(__name__)

# A hop to a thread and back costs about 0.2 ms, so shorter runs stay on the event loop. When
# nobody else is waiting for the loop, somewhat longer ones do too.
_INLINE_SECONDS = 0.0002
_QUIET_INLINE_SECONDS = 0.002
_SHORT_SECONDS = 0.02  # A batch may wait behind a run of this length, on that run's clone.
_TURN_SECONDS = 0.002  # Inline work for one turn of the loop.
_QUIET_SECONDS = 0.1  # So long after calls last overlapped, one call may take all cores again.
# A function with nothing running gets a thread beyond the cores after waiting so long behind one
# other function, or behind several of which none has ended a run meanwhile.
_PATIENCE_SECONDS = 0.05
_STALL_SECONDS = 0.5


class Scheduler:
    """Use it only on the event loop."""

    def __init__(self, scratch: ScratchPolicy) -> None:
        self.scratch = ScratchKeeper(scratch)
        self._workers: dict[Device, Workers] = {}
        self._waiting: dict[Lane, None] = {}  # In the order of their turns.
        self._holders: dict[Workers, dict[Lane, int]] = {}
        self._planned = False
        self._patience: asyncio.TimerHandle | None = None
        self._quiet_from = 0.0

    def workers(self, device: Device) -> Workers:
        """The one budget of that device. Safe to call from a loading thread."""
        return self._workers.setdefault(device, Workers(device))

    def check_room(self, lane: Lane, nbytes: int = 0) -> None:
        """Raise `UnavailableError` if the lane cannot take another call."""
        if lane.queue.has_room(nbytes):
            return
        if self._planned:  # A burst within one turn of the loop is no overload.
            self._dispatch()
        if not lane.queue.has_room(nbytes):
            waiting = len(lane.queue.calls)
            raise UnavailableError(
                f"'{lane.name}' is overloaded: {waiting} calls are waiting. Try again shortly."
            )

    def submit(self, lane: Lane, call: Call, alone: bool = True) -> None:
        """Queue `call`, or raise `UnavailableError`. `alone` is false beside other requests."""
        call.overrides = len(call.inputs) > lane.required_inputs
        call.measure(lane.batching.enabled and not call.overrides)
        queue = lane.queue
        if not queue.has_room(call.nbytes):
            self.check_room(lane, call.nbytes)
        call.queued_at = now = monotonic()
        if not alone or lane.runs or self._planned or self._waiting:
            self._quiet_from = now + _QUIET_SECONDS
        queue.add(call)
        self._waiting[lane] = None
        if not self._planned:
            self._plan()

    def hurry(self) -> None:
        """On a quiet server nothing will join a call, so start it now. It may also end now."""
        if monotonic() > self._quiet_from:
            self._dispatch()

    def cancel(self, lane: Lane, call: Call) -> None:
        """`call.done` will not be called. Its run never starts, or stops unless it is shared."""
        if call.done is None:
            return
        call.done = None
        if call.batch is None:
            lane.queue.remove(call)
        else:
            call.batch.stop_if_unwanted()

    def count_outputs(self, lane: Lane, change: int) -> None:
        """A lane starts no run while more results than its queue could hold wait to be encoded."""
        lane.output_bytes += change
        if change < 0 and lane.queue.calls:
            self._plan()

    def _plan(self) -> None:
        """Dispatch after this turn of the loop, so that the calls which it reads can join."""
        if not self._planned:
            self._planned = True
            asyncio.get_running_loop().call_soon(self._dispatch_planned)

    def _dispatch_planned(self) -> None:
        self._planned = False
        self._dispatch()

    def _dispatch(self) -> None:
        turn_ends = monotonic() + _TURN_SECONDS
        progress = True
        while progress and self._waiting:
            progress = False
            lanes = list(self._waiting)
            if len(lanes) > 1:
                lanes.sort(key=lambda lane: lane.running)
            for lane in lanes:
                started = bool(lane.queue.calls) and self._start(lane)
                if started or not lane.queue.calls:
                    self._waiting.pop(lane, None)
                    if lane.queue.calls:
                        self._waiting[lane] = None
                progress = progress or started
            if progress and self._waiting and monotonic() > turn_ends:
                self._plan()
                return

    def _start(self, lane: Lane) -> bool:
        """Start the lane's next batch if there is a place for it."""
        if lane.output_bytes > lane.queue.max_bytes:
            return False
        pool = lane.free_pool()
        if pool is None:
            return self._fail_if_stranded(lane) or self._line_up(lane)
        workers = pool.workers
        calls = lane.next_batch(pool)
        quiet = not workers.running and monotonic() > self._quiet_from
        if lane.may_run_inline and self._run_inline(lane, pool, calls, quiet):
            return True
        if workers.running >= workers.device.cores and not self._is_starved(lane, workers):
            return False
        batch = self._take(lane, pool, calls, Run(all_cores=quiet))
        holders = self._holders.setdefault(workers, {})
        holders[lane] = holders.get(lane, 0) + 1
        lane.runs[batch] = pool
        workers.start(partial(self._work, asyncio.get_running_loop(), lane, pool, batch))
        return True

    def _line_up(self, lane: Lane) -> bool:
        """Give a busy clone its next batch now, so that its core need not wait for the loop."""
        if len(self._waiting) > 1 or not lane.bounded:
            return False
        for ahead, pool in lane.runs.items():
            if ahead.follower or pool.workers.failure is not None:
                continue
            seconds = pool.costs.seconds(ahead.calls[0].key, ahead.rows, False)
            if seconds is None or seconds > _SHORT_SECONDS:
                continue
            calls = lane.next_batch(pool)
            if len(calls) == len(lane.queue.calls):  # It may still grow.
                return False
            for call in calls:
                lane.queue.remove(call)
            ahead.follower.append(Batch(calls, ahead.engine, pool.device, Run(all_cores=False)))
            return True
        return False

    def _run_inline(self, lane: Lane, pool: Pool, calls: list[Call], quiet: bool) -> bool:
        if calls[0].overrides:
            return False
        key, rows = calls[0].key, sum([call.rows for call in calls])
        run = None
        seconds = pool.costs.seconds(key, rows, False)
        if seconds is None or seconds > _INLINE_SECONDS:
            seconds = pool.costs.seconds(key, rows, True) if quiet else None
            if seconds is None or seconds > _QUIET_INLINE_SECONDS:
                return False
            run = Run(all_cores=True) if seconds > _INLINE_SECONDS / 2 else None
        batch = self._take(lane, pool, calls, run)
        batch.execute()
        pool.free.append(batch.engine)
        self._deliver(lane, pool, batch)
        return True

    def _is_starved(self, lane: Lane, workers: Workers) -> bool:
        if lane.running:
            return False
        since, patience = lane.queue.oldest().queued_at, _PATIENCE_SECONDS
        if len(self._holders[workers]) > 1:
            since, patience = max(since, workers.changed_at), _STALL_SECONDS
        if monotonic() - since >= patience:
            return True
        if self._patience is None:
            loop = asyncio.get_running_loop()
            self._patience = loop.call_later(_PATIENCE_SECONDS, self._lose_patience)
        return False

    def _lose_patience(self) -> None:
        self._patience = None
        self._dispatch()

    def _take(self, lane: Lane, pool: Pool, calls: list[Call], run: Run | None) -> Batch:
        for call in calls:
            lane.queue.remove(call)
        return Batch(calls, pool.free.pop(), pool.device, run)

    def _work(self, loop: asyncio.AbstractEventLoop, lane: Lane, pool: Pool, batch: Batch) -> None:
        while True:
            started = thread_time()
            batch.execute()
            if pool.workers.device.kind == "cpu" and not (batch.run and batch.run.all_cores):
                batch.cpu_seconds = thread_time() - started
            # The loop takes a follower back only after this report, so it cannot go in between.
            follower = batch.follower.pop() if batch.follower else None
            try:
                loop.call_soon_threadsafe(self._finish, lane, pool, batch, follower)
            except RuntimeError:  # The server has stopped.
                return
            if follower is None:
                return
            batch = follower

    def _finish(self, lane: Lane, pool: Pool, batch: Batch, follower: Batch | None) -> None:
        del lane.runs[batch]
        if batch.follower:  # It was lined up too late.
            self._put_back(lane, batch.follower.pop().calls)
        if follower is None:
            self._release(lane, pool, batch)
        else:
            lane.runs[follower] = pool
            pool.workers.changed_at = batch.ended_at
        self._deliver(lane, pool, batch, refill=True)

    def _release(self, lane: Lane, pool: Pool, batch: Batch) -> None:
        pool.free.append(batch.engine)
        pool.workers.release()
        holders = self._holders[pool.workers]
        holders[lane] -= 1
        if not holders[lane]:
            del holders[lane]
            if not holders:  # A Python function's workers end with its version.
                del self._holders[pool.workers]

    def _deliver(self, lane: Lane, pool: Pool, batch: Batch, refill: bool = False) -> None:
        calls = batch.calls
        succeeded = all(call.error is None for call in calls)
        if isinstance(calls[-1].error, DeviceError):
            self._retry_elsewhere(lane, pool, batch)
            calls = [call for call in calls if call.batch is not None]
        if refill:  # Before encoding replies, so that the core does not stand idle meanwhile.
            pool.note_run(batch, succeeded)
            self._dispatch()
        for call in calls:
            call.finish()
        if not refill:  # After the replies, which need not wait for it.
            pool.note_run(batch, succeeded)
        self.scratch.after_run(pool)

    def _retry_elsewhere(self, lane: Lane, pool: Pool, batch: Batch) -> None:
        pool.workers.failure = str(batch.calls[-1].error)
        log.error(
            "device %s has failed and is not used any more: %s", pool.device, pool.workers.failure
        )
        self._put_back(lane, [call for call in batch.calls if isinstance(call.error, DeviceError)])

    def _put_back(self, lane: Lane, calls: list[Call]) -> None:
        for call in calls:
            call.batch = call.error = None
        lane.queue.put_back([call for call in calls if call.done is not None])
        self._waiting[lane] = None
        self._plan()

    def _fail_if_stranded(self, lane: Lane) -> bool:
        if lane.usable_pools:
            return False
        causes = "; ".join(f"{pool.device}: {pool.workers.failure}" for pool in lane.pools)
        call = lane.queue.oldest()
        lane.queue.remove(call)
        call.error = UnavailableError(f"every device of '{lane.name}' has failed ({causes}).")
        call.finish()
        return True
