"""Runs shadow calls apart from callers', so that no caller ever waits for one."""

import asyncio
import contextlib
from collections import Counter
from functools import partial
from time import monotonic

from jitserve.scheduling.batch import Batch
from jitserve.scheduling.call import Call, Execution
from jitserve.scheduling.lane import Lane
from jitserve.scheduling.pool import EnginePool
from jitserve.scheduling.runaways import Runaways
from jitserve.scheduling.scratch import ScratchKeeper
from jitserve.scheduling.shared import Peers
from jitserve_engines.errors import UnavailableError
from jitserve_engines.runtime.engine import Run


class ShadowRuns:
    """Use it only on the event loop.

    They take no place in a lane's queue, join no batch, and hold none of its clones or of the
    device's slots. Each starts while a core is free, and keeps to one thread, never the loop's.
    """

    def __init__(self, scratch: ScratchKeeper, runaways: Runaways, peers: Peers) -> None:
        self.running: Counter[Lane] = Counter()
        self._scratch = scratch
        self._runaways = runaways
        self._peers = peers
        self._waiting: dict[Call, Lane] = {}

    def submit(self, lane: Lane, call: Call) -> None:
        if all(pool.failure is not None for pool in lane.pools):
            raise UnavailableError(f"every device of '{lane.name}' has failed.")
        call.measure(joinable=False)
        call.queued_at, call.execution = monotonic(), _Wait(self._waiting, call)
        self._waiting[call] = lane
        self._start_waiting()

    def _start_waiting(self) -> None:
        stuck = set()
        for call, lane in list(self._waiting.items()):
            if lane in stuck or (pool := next(filter(self._claim, lane.pools), None)) is None:
                stuck.add(lane)
            else:
                del self._waiting[call]
                self._start(lane, pool, call)
        if self._waiting:
            self._peers.wait(self._start_waiting)

    def _claim(self, pool: EnginePool) -> bool:
        cores = pool.cores
        is_free = cores.failure is None and cores.slots.busy < cores.slots.size
        return is_free and cores.shadow_slots.acquire(self._start_waiting)

    def _start(self, lane: Lane, pool: EnginePool, call: Call) -> None:
        batch = Batch([call], pool.engine.clone(), pool.device, Run(all_cores=False, waits=False))
        self.running[lane] += 1
        if not lane.bounded:
            self._runaways.watch(batch)
        pool.cores.threads.start(partial(self._work, asyncio.get_running_loop(), lane, pool, batch))

    def _work(
        self, loop: asyncio.AbstractEventLoop, lane: Lane, pool: EnginePool, batch: Batch
    ) -> None:
        """This alone runs on a thread."""
        batch.execute()
        with contextlib.suppress(RuntimeError):  # The server has stopped.
            loop.call_soon_threadsafe(self._finish, lane, pool, batch)

    def _finish(self, lane: Lane, pool: EnginePool, batch: Batch) -> None:
        self.running -= Counter([lane])
        self._runaways.runs.pop(batch, None)
        pool.cores.threads.release()
        pool.cores.shadow_slots.release()
        pool.last_run_at = batch.ended_at
        self._scratch.after_run(pool)
        self._start_waiting()
        pool.cores.shadow_slots.offer()
        (call,) = batch.calls
        call.finish()
        call.execution = None  # The batch holds it too.


class _Wait(Execution):
    def __init__(self, waiting: dict[Call, Lane], call: Call) -> None:
        super().__init__("")
        self._waiting = waiting
        self._call = call

    def stop_if_unwanted(self) -> None:
        del self._waiting[self._call]
        self._call.execution = None
