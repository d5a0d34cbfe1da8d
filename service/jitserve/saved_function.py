"""A function of a saved layer, as a servable."""

import asyncio
from collections.abc import Sequence

from jitserve.core.servable import Servable
from jitserve.scheduling.call import Call
from jitserve.scheduling.lane import Lane
from jitserve.scheduling.scheduler import Scheduler
from jitserve.scheduling.shared import Table
from jitserve.wire.signature import Signature
from jitserve_engines.layer import Function
from jitserve_engines.tensors.feeding import in_engine_order
from jitserve_engines.tensors.signature import Array


class SavedFunction(Servable):
    def __init__(
        self,
        function: Function,
        signature: Signature,
        lane: Lane,
        scheduler: Scheduler,
        timeout: float,
        example: Sequence[Array] | None,
        table: Table,
    ) -> None:
        super().__init__(signature, lane.queue, lane.pools, lane.batching, timeout, table)
        self.precision = function.traits.precision
        self._required = [each.name for each in signature.required]
        if example is not None:
            self.example = dict(zip(self._required, example, strict=True))
        self._lane = lane
        self._scheduler = scheduler

    @property
    def is_running(self) -> bool:
        return super().is_running or self._lane in self._scheduler.shadows.running

    def submit(self, call: Call, alone: bool) -> None:
        inputs = call.inputs
        if len(inputs) == len(self._required):
            call.arrays = list(map(inputs.__getitem__, self._required))
        else:
            call.arrays, call.overrides = in_engine_order(self.signature.inputs, inputs), True
        if call.is_shadow:
            self._scheduler.shadows.submit(self._lane, call)
        else:
            self._scheduler.submit(self._lane, call, alone)

    def cancel(self, call: Call) -> None:
        self._scheduler.cancel(self._lane, call)

    def close(self) -> None:
        for pool in self._lane.pools:
            self._scheduler.scratch.forget(pool)

    def check_room(self) -> None:
        self._scheduler.check_room(self._lane)

    def count_outputs(self, change: int) -> None:
        self._scheduler.count_outputs(self._lane, change)

    async def drop_scratch(self, counted: bool) -> None:
        cause = "request" if counted else None
        await asyncio.gather(*(self._scheduler.scratch.drop(p, cause) for p in self._lane.pools))
