"""One call of a Python function, and the inner calls that it makes, as the worker sees them."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from jitserve.core.demands import Need
from jitserve.core.dispatcher import Dispatcher
from jitserve.core.errors import CallError
from jitserve.core.request import Request
from jitserve.core.servable import Servable
from jitserve.core.served import ServedVersion
from jitserve.core.target import Target
from jitserve.core.waiting_room import Wait
from jitserve.functions.errors import blame, ended
from jitserve.functions.frame import Bound, Opening, Order
from jitserve.functions.inner_calls import Finished, InnerCall, InnerCalls
from jitserve.functions.inner_stream import InnerStream
from jitserve.functions.leases import Callee, DormantError, Leases
from jitserve.functions.runner import DEVICE, PythonRun, Runner
from jitserve.scheduling.call import Call, TakeValue

_COPIES_OF_A_LIST = 8  # In its process, on its way, and as a reply.


@dataclass(slots=True, eq=False)
class _InnerRequest(Request):
    given: frozenset[str] = frozenset()


class Invocation(PythonRun):
    """Use it only on the event loop."""

    def __init__(self, call: Call, callee: Callee, dispatcher: Dispatcher) -> None:
        super().__init__(DEVICE)
        self.call = call
        self.version, self.function = callee
        self.caller = call.parent if isinstance(call.parent, Invocation) else None
        self.spare_runners: dict[Servable, Runner] = {}
        """For its inner calls that may not wait for their function's own slots."""
        self.dispatcher = dispatcher
        headers = call.headers if isinstance(call, Request) else None
        self._leases: Leases = (
            self.caller._leases
            if self.caller
            else Leases(dispatcher.catalog, self.version, headers)
        )
        self._seeds = None if call.seed is None else random.Random(call.seed)
        """Gives each inner call a seed of its own, in the order in which they are made."""
        self._callees: dict[str, Callee] = {}
        self._waits: list[Wait] = []
        self._pending: set[InnerCalls] = set()
        self._streams: dict[int, InnerStream] = {}
        self._paused: Finished | None = None
        """Lets the function go on from the value that it has yielded."""

    @property
    def order(self) -> Order:
        call = self.call
        given = call.given if isinstance(call, _InnerRequest) else None
        list_bytes = None
        if self.function.signature.yields is not None and call.take_value is None:
            list_bytes = self.dispatcher.memory.budget.ceiling // _COPIES_OF_A_LIST
        return Order(call.inputs, call.id, call.expires_at, given, call.blocks_a_loop, list_bytes)

    @property
    def chain(self) -> list[Servable]:
        """The functions from the request's own down to this one."""
        return [*(self.caller.chain if self.caller else ()), self.function]

    def own_function(self, name: str) -> Servable | None:
        """The one that `name` means in every call of this version. Any thread may ask."""
        version = self.version
        if name == version.model and version.functions.get(name) is self.function:
            return None  # It means the model's `forward`.
        return version.functions.get(name.removeprefix(f"{version.model}."))

    def find(self, name: str) -> Callee:
        """For a name that has been looked up. For an `own_function`, any thread may ask."""
        if (own := self.own_function(name)) is not None:
            return Callee(self.version, own)
        if name not in self._callees:
            self._check_is_wanted()
            self._callees[name] = self._leases.find(name)
        return self._callees[name]

    def look_up(
        self, name: str, found: Callable[[Callee], None], fail: Callable[[Exception], None]
    ) -> None:
        """It waits for a model that is not in memory. Until then, errors are raised."""

        def resume(loaded: ServedVersion | None) -> None:
            self._check_is_wanted()
            if loaded is not None:
                self._leases.take(loaded)
            self.look_up(name, found, fail)

        try:
            callee = self.find(name)
        except DormantError as dormant:
            need = Need.SHADOW if self.call.is_shadow else Need.INNER_CALL
            wait = Wait(dormant.version, need, resume, fail, leased=self._leases.held)
            self._waits.append(self.dispatcher.waiting_room.add(wait))
        else:
            found(callee)

    def inner_calls(
        self,
        name: str,
        calls: Iterable[Bound],
        blocks_a_loop: bool,
        done: Finished,
        take_value: TakeValue | None = None,
    ) -> InnerCalls:
        """They are ready to start. Raises `Error` if they may not."""
        self._check_is_wanted()
        callee = self.find(name)
        if callee.function in (chain := self.chain):
            names = " -> ".join(each.label for each in [*chain, callee.function])
            raise CallError(f"functions call each other in a cycle: {names}.")
        target = Target(callee.version.model, None, callee.function.name)
        blocks_a_loop |= self.call.blocks_a_loop
        prepared = (
            self._prepare(callee, target, each, blocks_a_loop, take_value) for each in calls
        )
        seeded = prepared if self._seeds is None else list(prepared)  # Seeds go by their order.
        inner = InnerCalls(self.dispatcher, seeded, done, self._pending.discard)
        self._pending.add(inner)
        return inner

    def pull(self, stream: int, opening: Opening | None, done: Finished) -> None:
        """Ask an inner call for its next value. Raises `Error` as `inner_calls` does."""
        self._check_is_wanted()
        if opening is not None:
            name, call, blocks_a_loop = opening
            prepare = partial(self.inner_calls, name, [call], blocks_a_loop)
            self._streams[stream] = InnerStream(prepare)
        self._streams[stream].pull(done)

    def close_stream(self, stream: int) -> None:
        if stream in self._streams:
            self._streams.pop(stream).stop()

    def pass_on(self, value: Any, done: Finished) -> None:
        """Give its caller a value that it has yielded. `done` says whether it may go on."""
        self._check_is_wanted()
        assert self.call.take_value is not None
        self._paused = done
        self.call.take_value(value, self._resume)

    def end(self) -> None:
        """Stop its inner calls. Later ones raise `DeadlineError`."""
        super().end()
        for calls in list(self._pending):
            calls.stop(ended())
        self._resume(ended() if self._paused else None)
        self._streams.clear()
        while self._waits:
            self._waits.pop().give_up(ended())
        self.spare_runners.clear()
        self._callees.clear()
        if self.caller is None:
            self._leases.release()

    def _resume(self, error: Exception | None = None) -> None:
        paused, self._paused = self._paused, None
        if paused is not None:
            paused([], error)

    def _check_is_wanted(self) -> None:
        if self.has_ended or self._leases.are_released:
            raise ended()

    def _prepare(
        self,
        callee: Callee,
        target: Target,
        call: Bound,
        blocks_a_loop: bool,
        take_value: TakeValue | None,
    ) -> InnerCall:
        seeds, parameters = self._seeds, callee.function.signature.by_name
        request = _InnerRequest(
            target,
            None,
            0.0,
            id=self.call.id,
            inputs=call.inputs,
            seed=seeds.getrandbits(64) if call.seed is None and seeds else call.seed,
            expires_at=self.call.expires_at,
            parent=self,
            blocks_a_loop=blocks_a_loop,
            take_value=take_value,
            version=callee.version,
            function=callee.function,
            given=call.given,
        )
        tensors = (name for name in call.inputs if parameters[name].kind == "tensor")
        return InnerCall(request, partial(blame, are_given=call.given.issuperset(tensors)))
