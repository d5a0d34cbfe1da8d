"""A Python function as a servable."""

from collections.abc import Sequence
from functools import partial
from weakref import WeakSet

from jitserve.core.dispatcher import Dispatcher
from jitserve.core.servable import Servable
from jitserve.core.served import ServedVersion
from jitserve.functions.body import Body
from jitserve.functions.invocation import Invocation
from jitserve.functions.leases import Callee
from jitserve.functions.runner import DEVICE, Runner
from jitserve.scheduling.call import Call
from jitserve.scheduling.lane import Batching
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.shared import Peers
from jitserve.scheduling.slots import Slots

_BATCHING = Batching(False, "it is a Python function; its inner calls batch", 1)


class PythonFunction(Servable):
    def __init__(
        self,
        body: Body,
        version: ServedVersion,
        dispatcher: Dispatcher,
        queue: CallQueue,
        threads: int,
        timeout: float,
        small_calls: int = 0,
    ) -> None:
        """`small_calls` may run beyond its `threads`, in each worker."""
        pool = Pool(DEVICE, "Python", threads, version.table)
        super().__init__(body.signature, queue, [pool], _BATCHING, timeout, version.table)
        self.package = body.package
        self._body = body
        self._version = version
        self._dispatcher = dispatcher
        self._runner = Runner(queue, pool.slots, pool.statistics, small_calls)
        self._callees: WeakSet[PythonFunction] = WeakSet()
        self._spare_runners: WeakSet[Runner] = WeakSet()

    @property
    def is_running(self) -> bool:
        return any(runner.is_running for runner in (self._runner, *self._spare_runners))

    def submit(self, call: Call, alone: bool) -> None:
        invocation = Invocation(call, Callee(self._version, self), self._dispatcher)
        self._runner_for(invocation).submit(call, invocation, partial(self._body.start, invocation))

    def cancel(self, call: Call) -> None:
        assert call.execution is not None
        call.done = None
        call.execution.stop_if_unwanted()

    def close(self) -> None:
        self._body.close()

    def _runner_for(self, invocation: Invocation) -> Runner:
        """An inner call whose wait for this function's slots might never end gets a spare one."""
        caller = invocation.caller
        if caller is None or (not invocation.call.blocks_a_loop and self._admit(caller.chain)):
            return self._runner
        if self not in caller.spare_runners:
            table = Peers().table()
            queue = CallQueue(self.label, self.queue.max_calls, self.queue.max_bytes, table)
            caller.spare_runners[self] = Runner(queue, Slots(1, table), self.pools[0].statistics)
            self._spare_runners.add(caller.spare_runners[self])
        return caller.spare_runners[self]

    def _admit(self, chain: Sequence[Servable]) -> bool:
        """Whether these callers may wait for this function's slots.

        If one request has `a` call `b` and another has `b` call `a`, full pools would wait for
        each other. So the order that came first is kept, and the other is not admitted.
        """
        reached, unvisited = {self}, [self]
        while unvisited:
            found = set(unvisited.pop()._callees) - reached
            reached |= found
            unvisited += found
        if not reached.isdisjoint(chain):
            return False
        for caller in chain:
            if isinstance(caller, PythonFunction):
                caller._callees.add(self)
        return True
