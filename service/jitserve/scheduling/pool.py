"""A function's engine clones on one device."""

from jitserve.scheduling.batch import Batch
from jitserve.scheduling.costs import Costs
from jitserve.scheduling.statistics import RunStatistics
from jitserve.scheduling.workers import Workers
from jitserve_engines.runtime.engine import Engine


class Pool:
    def __init__(self, engine: Engine, workers: Workers, size: int | None = None) -> None:
        self.engine = engine
        self.workers = workers
        self.device = workers.device.name
        self.size = size or workers.device.cores
        self.free = [engine, *(engine.clone() for _ in range(self.size - 1))]
        self.costs = Costs()
        self.statistics = RunStatistics()
        self.runs_since_drop = 0
        self.last_run_at = 0.0

    @property
    def busy(self) -> int:
        return self.size - len(self.free)

    def note_run(self, batch: Batch, succeeded: bool) -> None:
        self.runs_since_drop += 1
        self.last_run_at = batch.ended_at
        seconds = batch.ended_at - batch.started_at
        self.statistics.compute_seconds.observe(seconds)
        self.statistics.batch_rows.observe(batch.rows or 1)
        for call in batch.calls:
            self.statistics.queue_seconds.observe(batch.started_at - call.queued_at)
        if succeeded:  # A run that stops early says nothing about the next one's cost.
            all_cores = batch.run is not None and batch.run.all_cores
            self.costs.record(
                batch.calls[0].key, batch.rows, all_cores, batch.cpu_seconds or seconds
            )
