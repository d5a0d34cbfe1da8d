"""Gives each free core the next batch, in turns among functions."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic

from jitserve.scheduling import inlining
from jitserve.scheduling.batch import Batch
from jitserve.scheduling.call import Call
from jitserve.scheduling.cores import QUIET_SECONDS, Cores
from jitserve.scheduling.lane import GATHERING_SECONDS, Lane
from jitserve.scheduling.memory import Memory
from jitserve.scheduling.polling import Polling
from jitserve.scheduling.pool import EnginePool
from jitserve.scheduling.runaways import Runaways
from jitserve.scheduling.scratch import ScratchKeeper, ScratchPolicy
from jitserve.scheduling.shadow_runs import ShadowRuns
from jitserve.scheduling.shared import Peers
from jitserve_engines.errors import DeviceError, ShortageError, UnavailableError
from jitserve_engines.runtime.engine import Run
from jitserve_engines.tensors.signature import Shapes

_SHORT_SECONDS = 0.03  # A batch may wait behind a run of this length, on that run's clone.
_TURN_SECONDS = 0.002  # Inline work for one turn of the loop.
# A longer run leaves the processor's caches cold, so a busy loop answers after a few of them.
_BUSY_TURN_SECONDS = 0.006
_FREE_TURNS = 2  # After each of an overload.
# A function with nothing running gets a thread beyond the cores after waiting so long behind one
# other function, or behind several of which none has ended a run meanwhile.
_STARVED_SECONDS = 0.05
_STALLED_SECONDS = 0.5


class Scheduler:
    """Use it only on the event loop."""

    def __init__(
        self,
        scratch: ScratchPolicy,
        peers: Peers,
        memory: Memory,
        on_device_failure: Callable[[Cores], None],
    ) -> None:
        self.scratch = ScratchKeeper(scratch)
        self._loop = asyncio.get_running_loop()
        self._peers = peers
        self._memory = memory
        self._runaways = Runaways(memory.budget)
        self.shadows = ShadowRuns(self.scratch, self._runaways, peers)
        memory.on_shortage.append(self.scratch.give_back)
        memory.on_tick.append(self._runaways.check)
        self._on_device_failure = on_device_failure
        self._waiting: dict[Lane, None] = {}  # In the order of their turns.
        self._most_outputs = memory.budget.limit // 8  # Or they leave no room to encode them.
        self._planned = False
        self._polls = False  # Then `_dispatch_planned` comes after this turn in any case.
        self._has_arrivals = False  # Since the last dispatch.
        self._has_run_long = False  # On the loop, in this turn. The rest of it is for sockets.
        self._timer: asyncio.TimerHandle | None = None
        self._quiet_from = 0.0
        self._undelivered: list[Batch] = []  # Only within `_dispatch`.
        self._runs = 0  # On threads.
        self._polling = Polling()

    def check_room(self, lane: Lane, nbytes: int = 0) -> None:
        """Raise `UnavailableError` if the lane cannot take another call."""
        # A burst within one turn of the loop is no overload.
        if self._has_arrivals and not self._has_run_long:
            self._dispatch()
        lane.queue.check_room(nbytes)

    def submit(self, lane: Lane, call: Call, alone: bool = False) -> None:
        """Queue `call`, or raise `UnavailableError`.

        `alone` says that no other request is open. If none was lately either, nothing will come
        to join this call, so it starts now. It may also end before this returns.
        """
        call.measure(lane.batching.enabled and not call.overrides)
        queue = lane.queue
        if not queue.has_room(call.nbytes):
            self.check_room(lane, call.nbytes)
        call.queued_at = now = monotonic()
        if not alone or lane.runs or self._planned or self._waiting:
            self._quiet_from = now + QUIET_SECONDS
        else:
            self._polling.note_call(now)
        if now <= self._quiet_from or not self._run_unqueued(lane, call):
            queue.add(call)
            self._waiting[lane], self._has_arrivals = None, True
            if now > self._quiet_from:
                self._dispatch()
        if not self._planned:  # Also after a start, so that another call in this turn is noticed.
            self._plan()

    def cancel(self, lane: Lane, call: Call) -> None:
        lane.queue.cancel(call)

    def count_outputs(self, lane: Lane, change: int) -> None:
        """A lane starts no run while more results than its queue could hold wait to be encoded."""
        lane.output_bytes += change
        if change < 0 and lane.queue.calls:
            self._plan()

    def _plan(self) -> None:
        """Dispatch after this turn of the loop, so that the calls which it reads can join."""
        if not self._planned:
            self._planned = True
            if not self._polls:
                self._loop.call_soon(self._dispatch_planned)

    def _plan_after(self, turns: int) -> None:
        """A new connection takes the loop several turns, which should not each wait for a run."""
        if not self._planned:
            self._planned = True
            self._pass_turns(turns)

    def _pass_turns(self, turns: int) -> None:
        step = partial(self._pass_turns, turns - 1) if turns else self._dispatch_planned
        self._loop.call_soon(step)

    def _plan_later(self) -> None:
        if self._timer is None:
            self._timer = self._loop.call_later(GATHERING_SECONDS, self._time_out)

    def _time_out(self) -> None:
        self._timer = None
        self._dispatch()

    def _dispatch_planned(self) -> None:
        self._planned = self._has_run_long = self._polls = False
        if self._waiting:
            self._dispatch()
        elif (now := monotonic()) > self._quiet_from and not self._runs:
            self._polls = self._polling.goes_on(now)
            if self._polls:  # A loop with a callback to run looks at its sockets without sleeping.
                self._loop.call_soon(self._dispatch_planned)

    def _dispatch(self) -> None:
        self._has_arrivals = False
        self._start_in_turns()
        while self._undelivered:
            self._deliver(self._undelivered.pop(0))

    def _start_in_turns(self) -> None:
        began, progress = monotonic(), True
        while progress and self._waiting:
            progress = False
            lanes = list(self._waiting)
            if len(lanes) > 1:
                lanes.sort(key=lambda lane: len(lane.runs))
            for lane in lanes:
                runs = len(lane.runs)
                started = bool(lane.queue.calls) and self._start(lane)
                if started or not lane.queue.calls:
                    self._waiting.pop(lane, None)
                    if lane.queue.calls:
                        self._waiting[lane] = None
                took_the_loop = started and len(lane.runs) == runs
                turn = _BUSY_TURN_SECONDS if self._undelivered else _TURN_SECONDS
                if took_the_loop and self._waiting and monotonic() > began + turn:
                    self._plan_after(_FREE_TURNS * inlining.is_long(lane.queue))
                    return
                progress = progress or started

    def _start(self, lane: Lane) -> bool:
        """Start the lane's next batch if there is a place for it."""
        if lane.output_bytes and self._waits_for_encoding(lane):
            return False
        for pool in lane.free_pools():
            calls = lane.next_batch(pool)
            if lane.expects_more(pool, calls):
                self._plan_later()
                return False
            if self._run_inline(lane, pool, calls, sum([call.rows for call in calls])):
                return True
            if self._run_on_thread(lane, pool, calls):
                return True
        return self._fail_if_stranded(lane) or self._line_up(lane)

    def _waits_for_encoding(self, lane: Lane) -> bool:
        """Not behind clients who do not read: large results are refused then, and small ones go."""
        if lane.output_bytes * self._peers.count <= min(lane.queue.max_bytes, self._most_outputs):
            return False
        self._peers.wait(self._dispatch)
        return not self._memory.is_clogged

    def _run_unqueued(self, lane: Lane, call: Call) -> bool:
        """For a lone call, whose way through the queue would take as long as a short run."""
        if lane.output_bytes or not (pools := lane.free_pools()):
            return False
        return self._run_inline(lane, pools[0], [call], call.rows)

    def _is_quiet(self, cores: Cores) -> bool:
        now = monotonic()
        return cores.is_quiet(now) and now > self._quiet_from

    def _run_inline(self, lane: Lane, pool: EnginePool, calls: list[Call], rows: int) -> bool:
        if not lane.may_run_inline or calls[0].overrides:
            return False
        seconds = pool.costs.seconds(calls[0].key, rows, False)
        short = inlining.SHORT_SECONDS + inlining.SECONDS_A_CALL * len(calls)
        if is_short := seconds is not None and seconds <= short:
            batch = self._take(lane, pool, calls, None)
            batch.execute()
        elif run := self._longer_inline_run(lane, pool, calls[0].key, rows):
            batch = self._take(lane, pool, calls, run)
            inlining.execute_in_slots(pool, batch)
            self._has_run_long = True
        else:
            return False
        pool.free.append(batch.engine)
        if batch.error is not None:
            self._recover(lane, pool, batch)
        if not is_short and (lane.queue.calls or self._undelivered):
            self._undelivered.append(batch)
        else:
            self._deliver(batch)
        self._record(pool, batch)
        return True

    def _longer_inline_run(
        self, lane: Lane, pool: EnginePool, key: Shapes, rows: int
    ) -> Run | None:
        if self._is_quiet(pool.cores):
            return inlining.quiet_run(pool.costs.seconds(key, rows, True))
        return inlining.busy_run(pool, pool.costs.seconds(key, rows, False), lane.queue)

    def _run_on_thread(self, lane: Lane, pool: EnginePool, calls: list[Call]) -> bool:
        cores = pool.cores
        run = Run(all_cores=self._is_quiet(cores), waits=False)
        if not pool.slots.acquire(self._dispatch, lane.queue.level):
            return False
        if not cores.slots.acquire(self._dispatch):
            pool.slots.release()
            if not self._is_starved(lane, cores):
                return False
            pool.slots.acquire_extra()
            cores.slots.acquire_extra()
        batch = self._take(lane, pool, calls, run)
        lane.runs[batch] = pool
        if not lane.bounded:
            self._runaways.watch(batch)
        cores.note_change(lane.name, 1)
        self._runs += 1
        cores.threads.start(partial(self._work, lane, pool, batch))
        return True

    def _line_up(self, lane: Lane) -> bool:
        """Give a busy clone its next batches now, so that its core need not wait for the loop."""
        if len(self._waiting) > 1 or not lane.bounded or lane.queue.is_mixed:
            return False
        for ahead, pool in lane.runs.items():
            if ahead.followers or pool.failure is not None:
                continue
            seconds = pool.costs.seconds(ahead.calls[0].key, ahead.rows, False)
            if seconds is None or seconds > _SHORT_SECONDS:
                continue
            if lane.may_run_inline and inlining.needs_no_thread(pool, seconds, lane.queue):
                continue
            if pool.slots.is_owed(lane.queue.level) or pool.cores.slots.is_owed():
                continue
            ahead.followers = [
                Batch(calls, ahead.engine, pool.device, Run(all_cores=False, waits=False))
                for calls in lane.take_line(pool)
            ]
            if ahead.followers:
                return True
        return False

    def _is_starved(self, lane: Lane, cores: Cores) -> bool:
        if lane.runs:
            return False
        self._peers.wait(self._dispatch)
        if any(pool.slots.busy for pool in lane.pools):
            return False
        since, limit = lane.queue.first().queued_at, _STARVED_SECONDS
        if not cores.has_one_holder:
            since, limit = max(since, cores.changed_at), _STALLED_SECONDS
        return monotonic() - since >= limit

    def _take(self, lane: Lane, pool: EnginePool, calls: list[Call], run: Run | None) -> Batch:
        if lane.queue.calls:  # Unless they never waited.
            lane.queue.remove(calls)
        return Batch(calls, pool.free.pop(), pool.device, run)

    def _work(self, lane: Lane, pool: EnginePool, batch: Batch) -> None:
        """This alone runs on a thread."""
        line, ended = [batch], []
        while line:
            pool.execute_timed(batch := line.pop(0))
            ended.append(batch)
            line = line or list(batch.followers)
            if len(line) > 1:  # The loop lines up more while the last one runs.
                continue
            follower = next(iter(line), None)
            try:
                self._loop.call_soon_threadsafe(self._finish, lane, pool, ended, follower)
            except RuntimeError:  # The server has stopped.
                return
            ended = []

    def _finish(
        self, lane: Lane, pool: EnginePool, ended: list[Batch], follower: Batch | None
    ) -> None:
        cores, first = pool.cores, ended[0]
        del lane.runs[first]
        if self._runs > 1:  # Long runs overlap well after they were submitted.
            self._quiet_from = monotonic() + QUIET_SECONDS
        self._runaways.runs.pop(first, None)
        if follower is None and (late := ended[-1].followers):  # The thread did not see them.
            self._put_back(lane, [call for batch in late for call in batch.calls])
        if follower is None:
            pool.free.append(first.engine)
            pool.slots.release(lane.queue.level if lane.queue.calls else None)
            cores.slots.release()
            cores.threads.release()
            self._runs -= 1
        else:
            lane.runs[follower] = pool
        cores.note_change(lane.name, -1 if follower is None else 0)
        for batch in ended:
            if batch.error is not None:
                self._recover(lane, pool, batch)
            self._record(pool, batch)
        self._dispatch()  # Before encoding replies, so that the core does not stand idle meanwhile.
        pool.slots.offer()
        cores.slots.offer()
        for batch in ended:
            self._deliver(batch)

    def _record(self, pool: EnginePool, batch: Batch) -> None:
        pool.note_run(batch)
        self.scratch.after_run(pool, batch.run is None)

    def _recover(self, lane: Lane, pool: EnginePool, batch: Batch) -> None:
        """Take out the calls that may succeed on another device, or once memory is free."""
        if isinstance(batch.error, DeviceError):
            self._leave_device(lane, pool, batch)
        for call in batch.calls:
            if isinstance(shortage := call.error, ShortageError) and call.done is not None:
                call.error, call.memory = None, shortage.nbytes
                retry, fail = partial(self._put_back, lane, [call]), partial(_fail_unrun, call)
                queue = self._memory.queue
                call.execution = queue.add(call, shortage, call.nbytes, retry, fail)

    def _leave_device(self, lane: Lane, pool: EnginePool, batch: Batch) -> None:
        pool.cores.failure = str(batch.error)
        self._on_device_failure(pool.cores)
        self._put_back(lane, [call for call in batch.calls if isinstance(call.error, DeviceError)])

    def _deliver(self, batch: Batch) -> None:
        for call in batch.calls:
            if call.execution is batch:  # Unless it was put back, for another device.
                call.finish()
                call.execution = None  # The batch holds it too, and with it all their tensors.

    def _put_back(self, lane: Lane, calls: list[Call]) -> None:
        for call in calls:
            call.execution = call.error = None
        lane.queue.put_back([call for call in calls if call.done is not None])
        self._waiting[lane] = None
        self._plan()

    def _fail_if_stranded(self, lane: Lane) -> bool:
        if any(pool.failure is None for pool in lane.pools):
            return False
        causes = "; ".join(f"{pool.device}: {pool.failure}" for pool in lane.pools)
        call = lane.queue.first()
        lane.queue.remove([call])
        _fail_unrun(call, UnavailableError(f"every device of '{lane.name}' has failed ({causes})."))
        return True


def _fail_unrun(call: Call, error: Exception) -> None:
    call.execution, call.error = None, error
    call.finish()
