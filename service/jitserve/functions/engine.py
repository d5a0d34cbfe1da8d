"""A Python function as an engine, with a lane and threads of its own."""

import inspect
from collections.abc import Awaitable, Sequence
from typing import Any, cast
from weakref import WeakSet

from jitserve.functions.context import Context
from jitserve.functions.definition import Definition
from jitserve.functions.errors import for_caller
from jitserve.functions.event_loop import EventLoop
from jitserve.functions.invocation import Invocation
from jitserve.scheduling.lane import Batching, Lane
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.workers import Workers
from jitserve_engines.errors import InputError
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Run
from jitserve_engines.signature import Array

DEVICE = "python"
BATCHING = Batching(False, "it is a Python function; its inner calls batch", 1)


class PythonEngine:
    """Its only input is an `Invocation`, which takes the result too."""

    device = DEVICE
    provider = "Python"
    scratch_bytes = 0

    def __init__(self, definition: Definition, loop: EventLoop) -> None:
        self.definition = definition
        self.inputs = definition.signature.inputs
        self.outputs = definition.signature.outputs
        self._loop = loop
        self._callees: WeakSet[PythonEngine] = WeakSet()

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        invocation, run = cast(Invocation, inputs[0]), run or Run()
        run.on_cancel(invocation.end)
        try:
            result = self.definition.call(self._arguments(invocation), Context(invocation))
            if inspect.isawaitable(result):
                result = self._await(result, invocation, run)
            invocation.deliver(self.definition.check_result(result))
        except BaseException as error:
            failure = for_caller(error, self.definition.label)
            raise failure from failure.__cause__
        finally:
            invocation.end()
        return []

    def clone(self) -> "PythonEngine":
        return self

    def drop_scratch(self) -> None:
        """It keeps nothing between runs."""

    def lane(self, threads: int, queue: CallQueue) -> Lane:
        """Close its pool's workers when it is no longer needed."""
        pool = Pool(self, Workers(Device(DEVICE, DEVICE, threads)))
        return Lane(self.definition.label, [pool], queue, BATCHING, bounded=False)

    def spare_lane(self, usual: Lane) -> Lane:
        lane = self.lane(1, CallQueue(usual.queue.max_calls, usual.queue.max_bytes))
        lane.pools[0].statistics = usual.pools[0].statistics
        return lane

    def admit_callers(self, callers: Sequence["PythonEngine"]) -> bool:
        """Whether `callers` may wait for this function's threads. Only for the event loop.

        If one request has `a` call `b` and another has `b` call `a`, full pools would wait for
        each other. So the order that came first is kept, and the other is not admitted.
        """
        reached, unvisited = {self}, [self]
        while unvisited:
            found = set(unvisited.pop()._callees) - reached
            reached |= found
            unvisited += found
        if not reached.isdisjoint(callers):
            return False
        for caller in callers:
            caller._callees.add(self)
        return True

    def _arguments(self, invocation: Invocation) -> dict[str, Any]:
        arguments, caller = invocation.arguments(), invocation.caller
        try:
            checked = self.definition.check(arguments)
        except InputError as error:
            if caller is None:
                raise
            refusal = InputError(f"calling '{self.definition.label}': {error}")
            raise caller.blame(refusal, list(arguments.values())) from None
        invocation.given = [
            checked[name]
            for name, value in arguments.items()
            if caller is None or any(value is each for each in caller.given)
        ]
        return checked

    def _await(self, work: Awaitable[Any], invocation: Invocation, run: Run) -> Any:
        # The stalled loop may be this function's own, or one that its own is stalled on.
        loop = EventLoop() if invocation.stalls_a_loop else self._loop
        future, cancel = loop.start(work)

        def stop() -> None:
            invocation.end()
            cancel()

        run.on_cancel(stop)
        try:
            return future.result()
        finally:
            if loop is not self._loop:
                loop.close()
