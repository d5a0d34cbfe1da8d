"""One call of a Python function, and the inner calls that it makes."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from functools import partial
from typing import Any

from jitserve.core.catalog import Target
from jitserve.core.dispatcher import Dispatcher
from jitserve.core.errors import CallError
from jitserve.core.request import Request
from jitserve.core.servable import Servable
from jitserve.functions.errors import InnerInputError
from jitserve.functions.inner_calls import InnerCall, InnerCalls
from jitserve.functions.leases import Callee, Leases
from jitserve.functions.runner import DEVICE, Runner, ThreadRun
from jitserve.scheduling.call import Call
from jitserve_engines.errors import DeadlineError, InputError, TooLargeError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.feeding import split_seed

Arguments = tuple[tuple[Any, ...], Mapping[str, Any]]


class Invocation(ThreadRun):
    """It is made on the event loop. Methods without an underscore may be called from any thread."""

    def __init__(self, call: Call, callee: Callee, dispatcher: Dispatcher) -> None:
        super().__init__(DEVICE)
        self.call = call
        self.version, self.function = callee
        self.caller = call.parent if isinstance(call.parent, Invocation) else None
        self.given: list[Any] = []
        """The values that came from the request's sender."""
        self.spare_runners: dict[Servable, Runner] = {}
        """For its inner calls that may not wait for their function's own threads."""
        self._dispatcher = dispatcher
        self._loop = asyncio.get_running_loop()
        self._leases: Leases = (
            self.caller._leases if self.caller else Leases(dispatcher.catalog, self.version)
        )
        self._seeds = None if call.seed is None else random.Random(call.seed)
        """Gives each inner call a seed of its own, in the order in which they are made."""
        self._callees: dict[str, Future[Callee]] = {}
        self._pending: set[InnerCalls] = set()

    @property
    def chain(self) -> list[Servable]:
        """The functions from the request's own down to this one."""
        return [*(self.caller.chain if self.caller else ()), self.function]

    def blame(self, error: BaseException, values: Sequence[Any]) -> BaseException:
        """An inner call refused `values`. That is the sender's mistake if they are the sender's."""
        are_given = all(any(value is each for each in self.given) for value in values)
        if are_given or not isinstance(error, InputError) or isinstance(error, TooLargeError):
            return error
        return InnerInputError(str(error))

    def find(self, name: str) -> "Future[Callee]":
        known = self._callees.get(name)
        if known is not None and known.done() and not known.cancelled() and not known.exception():
            return known
        future: Future[Callee] = Future()
        self._callees[name] = future
        if (own := self._own_function(name)) is not None:
            future.set_result(Callee(self.version, own))
        else:
            self._on_loop(future, lambda: future.set_result(self._leases.find(name)))
        return future

    def start_calls(
        self, callee: Callee, calls: Sequence[Arguments], blocks_a_loop: bool
    ) -> "Future[list[list[Any]]]":
        if callee.function in (chain := self.chain):
            names = " -> ".join(each.label for each in [*chain, callee.function])
            raise CallError(f"functions call each other in a cycle: {names}.")
        target = Target(callee.version.model, callee.version.name, callee.function.name)
        blocks_a_loop |= self.call.blocks_a_loop
        prepared = [self._prepare(callee, target, each, blocks_a_loop) for each in calls]
        future: Future[list[list[Any]]] = Future()
        self._on_loop(future, partial(self._submit, prepared, future))
        return future

    def end(self) -> None:
        """Stop its inner calls. Later ones raise `DeadlineError`."""
        super().end()
        if self._callees:
            with contextlib.suppress(RuntimeError):  # The server has stopped.
                self._loop.call_soon_threadsafe(self._clean_up)

    def _own_function(self, name: str) -> Servable | None:
        version = self.version
        if name == version.model and version.functions.get(name) is self.function:
            return None  # It means the model's `forward`.
        return version.functions.get(name.removeprefix(f"{version.model}."))

    def _prepare(
        self, callee: Callee, target: Target, arguments: Arguments, blocks_a_loop: bool
    ) -> InnerCall:
        signature, calling = callee.function.signature, f"calling '{callee.function.label}'"
        try:
            named, seed = split_seed(signature.inputs, arguments[1])
            inputs = signature.bind(arguments[0], named)
        except InputError as error:
            raise InnerInputError(f"{calling}: {error}") from None
        tensors = {n: each for n, each in inputs.items() if signature.by_name[n].kind == "tensor"}
        for name, value in tensors.items():
            try:
                inputs[name] = fit(signature.by_name[name].spec, value)
            except InputError as error:
                raise self.blame(InputError(f"{calling}: {error}"), [value]) from None
        request = Request(
            target,
            None,
            0.0,
            id=self.call.id,
            inputs=inputs,
            seed=self._seeds.getrandbits(64) if seed is None and self._seeds else seed,
            expires_at=self.call.expires_at,
            parent=self,
            blocks_a_loop=blocks_a_loop,
            version=callee.version,
            function=callee.function,
        )
        return InnerCall(request, partial(self.blame, values=list(tensors.values())))

    def _on_loop(self, future: "Future[Any]", step: Callable[[], None]) -> None:
        def run() -> None:
            try:
                if self.has_ended or self._leases.are_released:
                    raise _ended()
                step()
            except Exception as error:
                with contextlib.suppress(InvalidStateError):  # Its task was cancelled.
                    future.set_exception(error)

        self._loop.call_soon_threadsafe(run)

    def _submit(self, prepared: list[InnerCall], future: "Future[list[list[Any]]]") -> None:
        calls = InnerCalls(self._dispatcher, prepared, future, self._pending.discard)
        self._pending.add(calls)
        calls.start()

    def _clean_up(self) -> None:
        for calls in list(self._pending):
            calls.stop(_ended())
        while self.spare_runners:
            self.spare_runners.popitem()[1].close()
        if self.caller is None:
            self._leases.release()


def _ended() -> DeadlineError:
    return DeadlineError("the request has ended: its deadline passed, or its caller left.")
