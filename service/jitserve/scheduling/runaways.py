"""Stops a run whose memory grows outside its arena, as a loop's record of its steps does."""

import logging

from jitserve.scheduling import running
from jitserve.scheduling.batch import Batch
from jitserve.scheduling.budget import Budget

log = logging.getLogger(__name__)


class Runaways:
    """Use it only on the event loop."""

    def __init__(self, budget: Budget) -> None:
        self.runs: dict[Batch, int] = {}
        """Those whose sizes depend on values, each with what the worker held at its start."""
        self._budget = budget
        self._worker = budget.footprint.root

    def watch(self, batch: Batch) -> None:
        self.runs[batch] = self._worker.private

    def check(self) -> bool:
        """Once memory is tight, stop the run during which the worker has grown most.

        Returns whether any is under way.
        """
        budget = self._budget
        if budget.is_tight and self.runs:
            batch = min(self.runs, key=self.runs.__getitem__)
            if (growth := self._worker.private - self.runs[batch]) > 2 * budget.headroom:
                self._stop(batch, growth)
        return bool(self.runs)

    def _stop(self, batch: Batch, growth: int) -> None:
        budget = self._budget
        if batch.verdict is None:
            budget.evictions.add("run")
            batch.stop(budget.refusal(growth * 5 // 4, "the call"))
        elif budget.is_at_limit:
            # A run stops only between two ops. The kernel would end the whole container.
            log.error("one op is taking all of --max-memory, so its worker ends")
            logging.shutdown()
            running.end_process(batch.calls)
