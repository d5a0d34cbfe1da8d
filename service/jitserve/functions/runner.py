"""Takes the calls of a Python function from their queue to threads of its own."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from jitserve.scheduling.call import Call, Execution
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.slots import Slots
from jitserve.scheduling.statistics import RunStatistics
from jitserve.scheduling.threads import Threads

DEVICE = "python"


class ThreadRun(Execution):
    """A run that cannot be stopped from outside, only told that nobody waits for it."""

    has_ended = False
    on_end: Callable[[], None] | None = None
    withdraw: Callable[[], object] | None = None
    """Takes it out of its queue, while it is in one."""

    def stop_if_unwanted(self) -> None:
        if self.withdraw is not None:
            self.withdraw()
        self.end()

    def end(self) -> None:
        self.has_ended = True
        if (on_end := self.on_end) is not None:
            on_end()


Work = Callable[[], Sequence[Any]]
"""Runs on a thread, and returns a call's outputs."""


class Runner:
    """Use it only on the event loop."""

    def __init__(self, queue: CallQueue, slots: Slots, statistics: RunStatistics) -> None:
        self._queue = queue
        self._slots = slots
        self._statistics = statistics
        self._threads = Threads(DEVICE)
        self._waiting: dict[Call, tuple[ThreadRun, Work]] = {}

    @property
    def is_running(self) -> bool:
        return self._slots.held > 0

    def submit(self, call: Call, run: ThreadRun, work: Work) -> None:
        """Raises `UnavailableError` if the queue is full."""
        self._queue.check_room(call.nbytes)
        call.queued_at, call.execution = monotonic(), run
        run.withdraw = partial(self._take, call)
        self._waiting[call] = run, work
        self._queue.add(call)
        self._start_waiting()

    def close(self) -> None:
        self._threads.close()

    def _take(self, call: Call) -> tuple[ThreadRun, Work]:
        self._queue.remove([call])
        run, work = self._waiting.pop(call)
        run.withdraw = None
        return run, work

    def _start_waiting(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting and (call := self._next()) is not None:
            self._threads.start(partial(self._work, loop, call, *self._take(call)))

    def _next(self) -> Call | None:
        """The call that has been given a slot, if any."""
        slots = self._slots
        if slots.acquire(self._start_waiting, self._queue.level):
            return self._queue.oldest()
        if slots.held >= slots.size:
            return None
        # An inner call does not wait for other workers, whose calls might be waiting for it.
        inner = next((call for call in self._waiting if call.parent is not None), None)
        if inner is not None:
            slots.acquire_extra()
        return inner

    def _work(
        self, loop: asyncio.AbstractEventLoop, call: Call, run: ThreadRun, work: Work
    ) -> None:
        """This alone runs on a thread."""
        run.started_at = monotonic()
        outputs: Sequence[Any] = ()
        error = None
        try:
            outputs = work()
        except Exception as raised:
            error = raised
        run.ended_at = monotonic()
        with contextlib.suppress(RuntimeError):  # The server has stopped.
            loop.call_soon_threadsafe(self._finish, call, run, outputs, error)

    def _finish(
        self, call: Call, run: ThreadRun, outputs: Sequence[Any], error: Exception | None
    ) -> None:
        self._threads.release()
        self._slots.release()
        self._statistics.queue_seconds.observe(run.started_at - call.queued_at)
        self._statistics.compute_seconds.observe(run.ended_at - run.started_at)
        self._statistics.batch_rows.observe(1)
        self._start_waiting()
        self._slots.offer()
        call.outputs, call.error = outputs, error
        call.finish()
        call.execution = None  # It holds the call, too.
