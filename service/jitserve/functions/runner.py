"""Takes the calls of a Python function from their queue to its body."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from jitserve.scheduling.call import Call, Execution
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.slots import Slots
from jitserve.scheduling.statistics import RunStatistics

DEVICE = "python"

_SMALL_CALL_BYTES = 16 << 10


class PythonRun(Execution):
    """Its body is told through `on_end` when nobody waits for it."""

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
        on_end, self.on_end = self.on_end, None
        if on_end is not None:
            on_end()


Done = Callable[[Any, Exception | None], None]
"""Takes a call's result, or its error."""

Work = Callable[[Done], None]
"""Starts a call."""


class Runner:
    """Use it only on the event loop."""

    def __init__(
        self, queue: CallQueue, slots: Slots, statistics: RunStatistics, small_calls: int = 0
    ) -> None:
        """So many `small_calls` run without a slot, so that long ones cannot keep them waiting."""
        self._queue = queue
        self._slots = slots
        self._statistics = statistics
        self._waiting: dict[Call, tuple[PythonRun, Work]] = {}
        self._small_calls = small_calls
        self._without_slot: set[Call] = set()

    @property
    def is_running(self) -> bool:
        return self._slots.held > 0 or bool(self._without_slot)

    def submit(self, call: Call, run: PythonRun, work: Work) -> None:
        """Raises `UnavailableError` if the queue is full."""
        self._queue.check_room(call.nbytes)
        call.queued_at, call.execution = monotonic(), run
        run.withdraw = partial(self._take, call)
        self._waiting[call] = run, work
        self._queue.add(call)
        self._start_waiting()

    def _take(self, call: Call) -> tuple[PythonRun, Work]:
        self._queue.remove([call])
        run, work = self._waiting.pop(call)
        run.withdraw = None
        return run, work

    def _start_waiting(self) -> None:
        while self._waiting and (call := self._next() or self._next_small()) is not None:
            run, work = self._take(call)
            run.started_at = monotonic()
            work(partial(self._finish, call, run))

    def _next(self) -> Call | None:
        """The call that has been given a slot, if any."""
        slots = self._slots
        if slots.acquire(self._start_waiting, self._queue.level):
            return self._queue.first()
        if slots.held >= slots.size:
            return None
        # An inner call does not wait for other workers, whose calls might be waiting for it.
        inner = next((call for call in self._waiting if call.parent is not None), None)
        if inner is not None:
            slots.acquire_extra()
        return inner

    def _next_small(self) -> Call | None:
        if len(self._without_slot) >= self._small_calls:
            return None
        small = next((call for call in self._queue.calls if call.nbytes <= _SMALL_CALL_BYTES), None)
        if small is not None:
            self._without_slot.add(small)
        return small

    def _finish(self, call: Call, run: PythonRun, result: Any, error: Exception | None) -> None:
        run.ended_at, run.on_end = monotonic(), None
        run.end()
        if call in self._without_slot:
            self._without_slot.remove(call)
        else:
            self._slots.release(self._queue.level if self._waiting else None)
        self._statistics.queue_seconds.observe(run.started_at - call.queued_at)
        self._statistics.compute_seconds.observe(run.ended_at - run.started_at)
        self._statistics.batch_rows.observe(1)
        self._start_waiting()
        self._slots.offer()
        call.outputs, call.error = [result], error
        call.finish()
        call.execution = None  # It holds the call, too.
