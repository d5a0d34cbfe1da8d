"""The places in which a function runs on one device."""

from time import thread_time

from jitserve.scheduling.batch import Batch
from jitserve.scheduling.cores import Cores
from jitserve.scheduling.costs import Costs
from jitserve.scheduling.shared import Table
from jitserve.scheduling.slots import Slots
from jitserve.scheduling.statistics import RunStatistics
from jitserve_engines.runtime.engine import Engine


class Pool:
    """At most `size` runs are under way in it, over all workers."""

    is_device = is_gpu = False
    """Whether it lies on one of `--devices`, and whether that is a GPU."""

    def __init__(self, device: str, provider: str, size: int, table: Table) -> None:
        self.device = device
        self.provider = provider
        self.size = size
        self.slots = Slots(size, table)
        self.counted_at = table.next_counter
        self.statistics = RunStatistics(table)

    @property
    def failure(self) -> str | None:
        """Why its device left the rotation."""
        return None


class EnginePool(Pool):
    """Clones of an engine. Each worker has them all, so that it can run at full size alone."""

    def __init__(self, engine: Engine, cores: Cores, table: Table, size: int | None = None) -> None:
        super().__init__(cores.device.name, engine.provider, size or cores.device.cores, table)
        self.engine = engine
        self.cores = cores
        self.is_device, self.is_gpu = True, not cores.device.on_host
        self.free = [engine, *(engine.clone() for _ in range(self.size - 1))]
        self.costs = Costs()
        self.runs_since_drop = 0
        self.last_run_at = 0.0

    @property
    def failure(self) -> str | None:
        return self.cores.failure

    def execute_timed(self, batch: Batch) -> None:
        """On any thread.

        Reading a thread's clock lets the system switch to another while this one holds the
        interpreter, so only some runs do.
        """
        if not self.cores.device.on_calling_thread or (batch.run and batch.run.all_cores):
            batch.execute()
        elif self.costs.is_fresh(batch.calls[0].key, batch.rows):
            batch.is_timed = False
            batch.execute()
        else:
            started = thread_time()
            batch.execute()
            batch.cpu_seconds = thread_time() - started

    def note_run(self, batch: Batch) -> None:
        statistics, started_at = self.statistics, batch.started_at
        self.runs_since_drop += 1
        self.last_run_at = batch.ended_at
        seconds = batch.ended_at - started_at
        statistics.compute_seconds.observe(seconds)
        statistics.batch_rows.observe(batch.rows or 1)
        for call in batch.calls:
            statistics.queue_seconds.observe(started_at - call.queued_at)
        if batch.error is None:  # A run that stops early says nothing about the next one's cost.
            all_cores = batch.run is not None and batch.run.all_cores
            seconds = batch.cpu_seconds or seconds
            self.costs.record(batch.calls[0].key, batch.rows, all_cores, seconds, batch.is_timed)
