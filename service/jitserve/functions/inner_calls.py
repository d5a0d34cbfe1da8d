"""Feeds the calls of one `call_many` to a function's queue, and collects their outputs."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from jitserve.functions.request import Request
from jitserve.scheduling.call import Call
from jitserve.scheduling.lane import Lane
from jitserve_engines.errors import DeadlineError, InputError, UnavailableError
from jitserve_engines.signature import Array

if TYPE_CHECKING:
    from jitserve.repository.served import ServedFunction

_MOST_IN_FLIGHT = 128
_RETRY_SECONDS = 0.005


class InnerCall(NamedTuple):
    inputs: Sequence[Array]
    result: list[Any] | None
    """Where a Python function puts its result."""
    blame: Callable[[Exception], Exception] | None
    seed: int | None = None


class InnerCalls:
    """Use it only on the event loop.

    The request was accepted already, so its calls wait for room rather than fail. Beyond their
    first, they take at most half of a queue, which leaves the rest to direct callers.
    """

    def __init__(
        self,
        request: Request,
        function: "ServedFunction",
        lane: Lane,
        calls: Sequence[InnerCall],
        future: "Future[list[list[Any]]]",
        on_end: "Callable[[InnerCalls], None]",
    ) -> None:
        self._request = request
        self._function = function
        self._lane = lane
        self._future = future
        self._on_end = on_end
        self._backlog = deque(enumerate(calls))
        self._in_flight: set[Call] = set()
        self._outputs: list[list[Any]] = [[]] * len(calls)
        self._timer: asyncio.TimerHandle | None = None
        self._is_feeding = self._has_ended = False

    def start(self) -> None:
        self._future.add_done_callback(self._stop_if_cancelled)
        self._feed()

    def stop(self, error: BaseException) -> None:
        if self._has_ended:
            return
        self._backlog.clear()
        outcome = "timeout" if monotonic() >= self._request.expires_at else "cancelled"
        while self._in_flight:
            call = self._in_flight.pop()
            self._request.scheduler.cancel(self._lane, call)
            self._count(call, outcome)
        self._end(partial(self._future.set_exception, error))

    def _stop_if_cancelled(self, future: "Future[Any]") -> None:
        if future.cancelled():
            with contextlib.suppress(RuntimeError):  # The server has stopped.
                self._request.loop.call_soon_threadsafe(self.stop, DeadlineError("cancelled"))

    def _feed(self) -> None:
        if self._is_feeding:  # Submitting to a full queue runs, and so finishes, earlier calls.
            return
        self._is_feeding = True
        while self._backlog and self._has_share() and self._submit_next():
            pass
        self._is_feeding = False
        if self._in_flight or self._has_ended:
            return
        if self._backlog:
            self._timer = self._request.loop.call_later(_RETRY_SECONDS, self._feed)
        else:
            self._end(partial(self._future.set_result, self._outputs))

    def _has_share(self) -> bool:
        queue = self._lane.queue
        is_half_full = 2 * len(queue.calls) >= queue.max_calls or 2 * queue.nbytes > queue.max_bytes
        return not self._in_flight or (len(self._in_flight) < _MOST_IN_FLIGHT and not is_half_full)

    def _submit_next(self) -> bool:
        index, inner = self._backlog[0]
        call = Call(inner.inputs, partial(self._finish, index, inner), inner.seed)
        try:
            self._request.scheduler.submit(self._lane, call, self._request.is_alone())
        except UnavailableError:
            return False
        if self._has_ended:
            self._request.scheduler.cancel(self._lane, call)
            return False
        self._backlog.popleft()
        self._in_flight.add(call)
        return True

    def _finish(self, index: int, inner: InnerCall, call: Call) -> None:
        self._in_flight.remove(call)
        if (error := call.error) is None:
            self._count(call, "ok")
            self._outputs[index] = list(call.outputs) if inner.result is None else inner.result
            self._feed()
            return
        self._count(call, "invalid" if isinstance(error, InputError) else "error")
        self.stop(inner.blame(error) if inner.blame and isinstance(error, Exception) else error)

    def _end(self, settle: Callable[[], None]) -> None:
        self._has_ended, self._outputs = True, []
        if self._timer is not None:
            self._timer.cancel()
        self._on_end(self)
        with contextlib.suppress(InvalidStateError):  # Its task was cancelled.
            settle()

    def _count(self, call: Call, outcome: str) -> None:
        batch, now = call.batch, monotonic()
        statistics = self._function.statistics[batch.device if batch else self._function.devices]
        statistics.outcomes[outcome] += 1
        statistics.last_at = now
        if outcome != "ok" or batch is None:
            statistics.failed_seconds += now - call.queued_at
            return
        statistics.samples += call.samples
        statistics.seconds.observe(now - call.queued_at)
        statistics.queue_seconds += batch.started_at - call.queued_at
        statistics.compute_seconds += batch.ended_at - batch.started_at
