"""One call of a Python function, and the inner calls that it makes."""

import contextlib
import random
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from jitserve.functions.context import Arguments
from jitserve.functions.errors import CallError, InnerInputError
from jitserve.functions.inner_calls import InnerCall, InnerCalls
from jitserve.functions.request import Request
from jitserve.scheduling.lane import Lane
from jitserve_engines.conversion import fit
from jitserve_engines.errors import DeadlineError, InputError, TooLargeError
from jitserve_engines.feeding import in_engine_order, split_seed
from jitserve_engines.signature import Array

if TYPE_CHECKING:
    from jitserve.functions.engine import PythonEngine
    from jitserve.functions.request import Target
    from jitserve.repository.served import ServedFunction, ServedVersion


class Invocation:
    """Methods without an underscore may be called from any thread."""

    shape = ()  # With `nbytes`, it lets an invocation wait in a queue as a tensor does.

    def __init__(
        self,
        request: Request,
        target: "Target",
        arguments: Callable[[], Mapping[str, Any]],
        deliver: Callable[[Any], None],
        nbytes: int = 0,
        caller: "Invocation | None" = None,
        stalls_a_loop: bool = False,
        seed: int | None = None,
    ) -> None:
        """`arguments` and `deliver`, which takes the result, run on the function's thread."""
        self.request = request
        self.version: ServedVersion = target[0]
        self.function: ServedFunction = target[1]
        self.arguments = arguments
        self.deliver = deliver
        self.nbytes = nbytes
        self.caller = caller
        self.stalls_a_loop = stalls_a_loop
        """Whether an async function above it waits without `await`."""
        self.given: list[Any] = []
        """The values that came from the request's sender."""
        self.has_ended = False
        self._seeds = None if seed is None else random.Random(seed)
        """Gives each inner call a seed of its own, in the order in which they are made."""
        self._targets: dict[str, Future[Target]] = {}
        self._pending: set[InnerCalls] = set()
        self._spare_lanes: dict[PythonEngine, Lane] = {}

    def as_inputs(self) -> Sequence[Array]:
        return [cast(Array, self)]

    def blame(self, error: Exception, values: Sequence[Any]) -> Exception:
        """An inner call refused `values`. That is the sender's mistake if they are the sender's."""
        are_given = all(any(value is each for each in self.given) for value in values)
        if are_given or not isinstance(error, InputError) or isinstance(error, TooLargeError):
            return error
        return InnerInputError(str(error))

    def find(self, name: str) -> "Future[Target]":
        known = self._targets.get(name)
        if known is not None and known.done() and not known.cancelled() and not known.exception():
            return known
        future: Future[Target] = Future()
        self._targets[name] = future
        if (own := self._own_function(name)) is not None:
            future.set_result((self.version, own))
        else:
            self._on_loop(future, lambda: future.set_result(self.request.find(name)))
        return future

    def start_calls(
        self, target: "Target", calls: Sequence[Arguments], stalls_a_loop: bool
    ) -> "Future[list[list[Any]]]":
        function = target[1]
        stalls_a_loop |= self.stalls_a_loop
        chain = [each.function for each in self._chain()]
        if function in chain:
            names = " -> ".join(each.lane.name for each in [*chain, function])
            raise CallError(f"functions call each other in a cycle: {names}.")
        prepared = [self._prepare(target, arguments, stalls_a_loop) for arguments in calls]
        future: Future[list[list[Any]]] = Future()
        self._on_loop(future, partial(self._submit, function, prepared, stalls_a_loop, future))
        return future

    def end(self) -> None:
        """Stop its inner calls. Later ones raise `DeadlineError`."""
        self.has_ended = True
        if self._targets:
            with contextlib.suppress(RuntimeError):  # The server has stopped.
                self.request.loop.call_soon_threadsafe(self._clean_up)

    def _chain(self) -> list["Invocation"]:
        return [self] if self.caller is None else [*self.caller._chain(), self]

    def _own_function(self, name: str) -> "ServedFunction | None":
        version = self.version
        if name == version.model and version.functions.get(name) is self.function:
            return None  # It means the model's `forward`.
        return version.functions.get(name.removeprefix(f"{version.model}."))

    def _prepare(self, target: "Target", arguments: Arguments, stalls_a_loop: bool) -> InnerCall:
        function = target[1]
        specs = function.signature.inputs
        try:
            by_name, seed = split_seed(specs, arguments[1])
            named = function.signature.bind(arguments[0], by_name)
        except InputError as error:
            raise InnerInputError(f"calling '{function.lane.name}': {error}") from None
        if seed is None and self._seeds is not None:
            seed = self._seeds.getrandbits(64)
        if function.python is not None:
            result: list[Any] = []
            inner = Invocation(
                self.request, target, lambda: named, result.append, 0, self, stalls_a_loop, seed
            )
            return InnerCall(inner.as_inputs(), result, None)
        arrays = {}
        for spec in (spec for spec in specs if spec.name in named):
            try:
                arrays[spec.name] = fit(spec, named[spec.name])
            except InputError as error:
                refusal = InputError(f"calling '{function.lane.name}': {error}")
                raise self.blame(refusal, [named[spec.name]]) from None
        blame = partial(self.blame, values=list(named.values()))
        return InnerCall(in_engine_order(specs, arrays), None, blame, seed)

    def _on_loop(self, future: "Future[Any]", step: Callable[[], None]) -> None:
        def run() -> None:
            try:
                if self.has_ended or self.request.has_ended:
                    raise _ended()
                step()
            except Exception as error:
                with contextlib.suppress(InvalidStateError):  # Its task was cancelled.
                    future.set_exception(error)

        self.request.loop.call_soon_threadsafe(run)

    def _submit(
        self,
        function: "ServedFunction",
        prepared: list[InnerCall],
        stalls_a_loop: bool,
        future: "Future[list[list[Any]]]",
    ) -> None:
        lane = self._lane_to(function, stalls_a_loop)
        calls = InnerCalls(self.request, function, lane, prepared, future, self._pending.discard)
        self._pending.add(calls)
        calls.start()

    def _lane_to(self, function: "ServedFunction", stalls_a_loop: bool) -> Lane:
        """A call whose wait for the function's threads might never end gets a spare one."""
        if (engine := function.python) is None:
            return function.lane
        callers = [each.function.python for each in self._chain() if each.function.python]
        if not stalls_a_loop and engine.admit_callers(callers):
            return function.lane
        if engine not in self._spare_lanes:
            self._spare_lanes[engine] = engine.spare_lane(function.lane)
        return self._spare_lanes[engine]

    def _clean_up(self) -> None:
        for calls in list(self._pending):
            calls.stop(_ended())
        while self._spare_lanes:
            self._spare_lanes.popitem()[1].pools[0].workers.close()
        if self.caller is None:
            self.request.release()


def _ended() -> DeadlineError:
    return DeadlineError("the request has ended: its deadline passed, or its caller left.")
