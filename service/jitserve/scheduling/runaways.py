"""Stops a run whose memory grows outside its arena, as a loop's record of its steps does."""

from jitserve.scheduling.batch import Batch
from jitserve.scheduling.budget import Budget


class Runaways:
    """Use it only on the event loop."""

    def __init__(self, budget: Budget) -> None:
        self.runs: dict[Batch, int] = {}
        """Those whose sizes depend on values, each with what the worker held at its start."""
        self._budget = budget

    def watch(self, batch: Batch) -> None:
        self.runs[batch] = self._budget.own_used

    def check(self) -> None:
        """Once memory is tight, stop the run during which the worker has grown most."""
        budget = self._budget
        if not (budget.is_tight and self.runs):
            return
        batch = min(self.runs, key=self.runs.__getitem__)
        growth = budget.own_used - self.runs[batch]
        if growth > 2 * budget.headroom and batch.verdict is None:
            budget.evictions.add("run")
            batch.stop(budget.refusal(growth * 5 // 4, "the call"))
