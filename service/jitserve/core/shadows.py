"""Gives shadow versions copies of calls that have been answered, and compares the answers."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np

from jitserve.core.demands import Need
from jitserve.core.errors import outcome_of
from jitserve.core.request import Request
from jitserve.core.servable import Servable
from jitserve.core.served import ServedVersion
from jitserve.core.target import Target
from jitserve.core.waiting_room import WaitingRoom
from jitserve.scheduling.call import SHADOW_LEVEL
from jitserve.scheduling.memory import Memory
from jitserve.wire.differences import Difference, between_results, carried_over
from jitserve.wire.values import count_bytes
from jitserve_engines.errors import DeadlineError, UnavailableError

log = logging.getLogger(__name__)

MOST_WAITING = 256
_MOST_BYTES = 64 << 20
_QUICK_BYTES = 8 << 10  # Answers of this size are compared on the event loop.
_RETRY_SECONDS = 0.005
_LOG_SECONDS = 60.0
_LOAD_SECONDS = 5.0


@dataclass(frozen=True)
class _Copy:
    shadow: ServedVersion
    tolerance: float
    answered: Servable
    id: str
    headers: Mapping[bytes, bytes] | None
    seed: int | None
    inputs: Mapping[str, Any]
    outputs: Sequence[Any]
    nbytes: int


class Shadows:
    """A worker runs one copy of a model's calls at a time, and sheds those that do not fit."""

    def __init__(
        self,
        submit: Callable[[Request], None],
        finish: Callable[[Request], None],
        fail: Callable[[Request, BaseException], None],
        memory: Memory,
        waiting_room: WaitingRoom,
    ) -> None:
        self._submit = submit
        self._finish = finish
        self._fail = fail
        self._running: set[Request] = set()
        self._waiting_room = waiting_room
        self._budget = memory.budget
        self._room = min(_MOST_BYTES, memory.budget.headroom // 4)
        self._waiting: dict[str, deque[_Copy]] = {}  # By model, as the next two are.
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._logged_at: dict[str, float] = {}
        memory.on_shortage.append(self._shed_all)

    def offer(self, request: Request, shadow: ServedVersion, tolerance: float) -> None:
        """For a call that another version has answered. It only takes note."""
        assert request.function is not None
        inputs, outputs = request.inputs, request.outputs
        nbytes = max(request.nbytes, _weigh(inputs.values())) + _weigh(outputs)
        waiting = self._waiting.setdefault(shadow.model, deque())
        if len(waiting) >= MOST_WAITING or nbytes > self._room or self._budget.is_tight:
            shadow.shadow_statistics.outcomes.add("shed")
            return
        if request.parent is not None:  # The function that made the call may write to these.
            inputs = {name: _own(value) for name, value in inputs.items()}
            outputs = list(map(_own, outputs))
        self._room -= nbytes
        call = request.id, request.outer_headers, request.seed, inputs, outputs
        waiting.append(_Copy(shadow, tolerance, request.function, *call, nbytes))
        if shadow.model not in self._tasks:
            self._tasks[shadow.model] = asyncio.create_task(self._work_off(shadow.model))

    def _shed_all(self, _wanted: int) -> None:
        for waiting in self._waiting.values():
            while waiting:
                copy = waiting.pop()
                copy.shadow.shadow_statistics.outcomes.add("shed")
                self._room += copy.nbytes
        for request in list(self._running):
            self._fail(request, UnavailableError("callers need its memory."))

    async def _work_off(self, model: str) -> None:
        waiting = self._waiting[model]
        try:
            while waiting:
                if waiting[0].answered.queue.depth:  # Callers are waiting.
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    await self._try(waiting.popleft())
        finally:
            del self._tasks[model], self._waiting[model]

    async def _try(self, copy: _Copy) -> None:
        statistics = copy.shadow.shadow_statistics
        try:
            request = await self._call(copy)
            difference = await _compare(copy, request)
        except Exception as error:
            error.__traceback__ = None  # Its frames hold the call's tensors, in a cycle.
            is_shed = isinstance(error, UnavailableError | MemoryError)
            statistics.outcomes.add("shed" if is_shed else outcome_of(error))
            if not is_shed:
                self._log(copy, error)
        else:
            statistics.add_answer(request.ended_at - request.started_at, *difference)
        finally:
            self._room += copy.nbytes

    async def _call(self, copy: _Copy) -> Request:
        shadow, inputs, theirs = copy.shadow, copy.inputs, copy.answered.signature
        if shadow.dormancy is not None:
            with contextlib.suppress(DeadlineError):  # It stays dormant, and so sheds the copy.
                shadow = await self._waiting_room.wait_for(shadow, Need.SHADOW, _LOAD_SECONDS)
        function = shadow.function(theirs.name)
        if function.signature.parameters != theirs.parameters:
            inputs = await asyncio.to_thread(carried_over, inputs, theirs, function.signature)
        ended = asyncio.Event()

        def reply(request: Request) -> None:
            if request.error is None:
                self._finish(request)
            ended.set()

        request = Request(
            Target(shadow.model, shadow.name, theirs.name),
            reply,
            monotonic(),
            headers=copy.headers,
            version=shadow,
            function=function,
            id=copy.id,
            inputs=inputs,
            seed=copy.seed,
            priority=SHADOW_LEVEL,
            is_shadow=True,
        )
        self._submit(request)
        self._running.add(request)
        await ended.wait()
        self._running.remove(request)
        if request.error is not None:
            raise request.error
        return request

    def _log(self, copy: _Copy, error: Exception) -> None:
        model, now = copy.shadow.model, monotonic()
        if now >= self._logged_at.get(model, -_LOG_SECONDS) + _LOG_SECONDS:
            self._logged_at[model] = now
            what = f"the shadow of {model}, version {copy.shadow.name}, failed a call"
            log.warning("%s: %s", what, error, extra={"fields": {"request_id": copy.id}})


async def _compare(copy: _Copy, request: Request) -> Difference:
    assert request.function is not None
    sides = copy.answered.signature, copy.outputs, request.function.signature, request.outputs
    if _weigh(copy.outputs) + _weigh(request.outputs) <= _QUICK_BYTES:
        return between_results(*sides, copy.tolerance)
    return await asyncio.to_thread(between_results, *sides, copy.tolerance)


def _weigh(values: Iterable[Any]) -> int:
    return sum(map(count_bytes, values))


def _own(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value
