"""Feeds the calls of one `call_many` to the dispatcher, and collects their outputs."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple

from jitserve.core.dispatcher import Dispatcher
from jitserve.core.request import Request

_MOST_IN_FLIGHT = 128
_RETRY_SECONDS = 0.005


Finished = Callable[[list[list[Any]], BaseException | None], None]
"""Takes the outputs of each call, or the first error."""


class InnerCall(NamedTuple):
    request: Request
    blame: Callable[[BaseException], BaseException]
    """Turns its error into the one that the calling function gets."""


class InnerCalls:
    """Use it only on the event loop.

    The request was accepted already, so its calls wait for room rather than fail. Beyond their
    first, they take at most half of a queue, which leaves the rest to direct callers.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        calls: Iterable[InnerCall],
        done: Finished,
        on_end: "Callable[[InnerCalls], None]",
    ) -> None:
        """`calls` is read as they are submitted, so that thousands do not hold up the loop."""
        self._dispatcher = dispatcher
        self._loop = asyncio.get_running_loop()
        self._done = done
        self._on_end = on_end
        self._upcoming = enumerate(calls)
        self._backlog = deque(islice(self._upcoming, 2))  # Two show that there are several.
        self._has_siblings = len(self._backlog) > 1
        self._in_flight: set[Request] = set()
        self._outputs: dict[int, list[Any]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_feeding = self._has_ended = False

    def start(self) -> None:
        try:
            self._feed()
        except Exception as error:
            self.stop(error)

    def stop(self, error: BaseException) -> None:
        if self._has_ended:
            return
        self._backlog.clear()
        while self._in_flight:
            self._dispatcher.cancel(self._in_flight.pop())
        self._end([], error)

    def _feed(self) -> None:
        if self._is_feeding:  # Submitting can run, and so finish, this call and earlier ones.
            return
        self._is_feeding = True
        while self._backlog and self._has_share() and self._submit_next():
            pass
        self._is_feeding = False
        if self._in_flight or self._has_ended:
            return
        if self._backlog:
            self._timer = self._loop.call_later(_RETRY_SECONDS, self._feed)
        else:
            self._end([self._outputs[n] for n in range(len(self._outputs))], None)

    def _has_share(self) -> bool:
        function = self._backlog[0][1].request.function
        if not self._in_flight or function is None:
            return True
        queue = function.queue
        is_half_full = 2 * queue.depth >= queue.max_calls or 2 * queue.nbytes > queue.max_bytes
        return len(self._in_flight) < _MOST_IN_FLIGHT and not is_half_full

    def _submit_next(self) -> bool:
        index, call = self._backlog.popleft()
        if not self._backlog:
            self._backlog.extend(islice(self._upcoming, 1))
        request = call.request
        request.started_at, request.reply = monotonic(), partial(self._finish, index, call.blame)
        is_taken = self._dispatcher.submit_inner(request, self._has_siblings)
        if self._has_ended:
            if is_taken:
                self._dispatcher.cancel(request)
            return False
        if not is_taken:
            self._backlog.appendleft((index, call))
        elif request.outcome is None:
            self._in_flight.add(request)
        return is_taken

    def _finish(
        self, index: int, blame: Callable[[BaseException], BaseException], request: Request
    ) -> None:
        self._in_flight.discard(request)
        if request.error is not None:
            self.stop(blame(request.error))
            return
        self._dispatcher.finish(request)
        if not self._has_ended:
            self._outputs[index] = list(request.outputs)
            self._feed()

    def _end(self, outputs: list[list[Any]], error: BaseException | None) -> None:
        self._has_ended, self._outputs = True, {}
        if self._timer is not None:
            self._timer.cancel()
        self._on_end(self)
        self._done(outputs, error)
