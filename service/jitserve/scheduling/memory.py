"""A worker's memory as its event loop sees it: who waits for some, and who must give some back."""

import asyncio
import gc
from collections.abc import Callable
from time import monotonic, process_time

from jitserve.scheduling.budget import Budget
from jitserve.scheduling.memory_queue import MemoryQueue
from jitserve.scheduling.shared import Table
from jitserve.scheduling.unread import UnreadReplies
from jitserve_engines.runtime.cores import usable_cores
from jitserve_engines.runtime.ledger import TRIFLE_BYTES
from jitserve_engines.runtime.memory import release_heap

_TICK_SECONDS = 0.05
_URGENT_TICK_SECONDS = 0.01
_MOST_GROWTH_A_TICK = 256 << 20  # On one core.
_RESTING_TICK_SECONDS = 0.5
_REST_AFTER_SECONDS = 1.0
_RESTING_SHARE = 0.05  # Of a core. A worker that uses more has work.
_SURVEY_SECONDS = 0.25
_IDLE_SURVEY_SECONDS = 2.0
_RESTING_SURVEY_SECONDS = 30.0
_RELIEF_SECONDS = 0.25
_COLLECTION_SECONDS = 3.0


class Memory:
    """Use it only on the event loop."""

    def __init__(self, budget: Budget, table: Table) -> None:
        self.budget = budget
        self.queue = MemoryQueue(budget, table)
        self.unread = UnreadReplies(budget, table)
        self.on_shortage: list[Callable[[int], None]] = [self.unread.give_back]
        """Each gets the bytes that are wanted, a few times a second while any are."""
        self.on_tick: list[Callable[[], bool | None]] = [self.unread.count, self.queue.serve]
        """Each is called after every measurement. It returns true if memory may be growing."""
        self._safe_bytes = _MOST_GROWTH_A_TICK * usable_cores()
        self.is_resting = False
        """Whether it measures seldom, as nothing happens. New work must then call `rouse`."""
        self._timer: asyncio.TimerHandle | None = None
        self._ticked_at = self._active_at = self._cpu_seconds = 0.0
        self._received_bytes = 0
        self._surveyed_at = self._relieved_at = self._collected_at = 0.0
        self._surveyed_bytes = (0, 0)
        self._survey: asyncio.Future[None] | None = None

    @property
    def is_clogged(self) -> bool:
        """Whether a large result waits already, and for clients who do not read.

        More of them would wait for seconds too, and hold up their functions' queues meanwhile.
        """
        is_stalled = self.unread.stalled_bytes > self.budget.headroom
        return is_stalled and any(wait.held > TRIFLE_BYTES for wait in self.queue.waits)

    def start(self) -> None:
        self._tick()

    def rouse(self) -> None:
        self._active_at = monotonic()
        if self.is_resting:
            self.is_resting = False
            self._tick_in(_TICK_SECONDS)

    def admit_bytes(self, held: int, more: int) -> None:
        """For a body that grows from `held`. Its run will need as much again at least.

        It cannot wait for that room, so it lives on the headroom while others make some.
        """
        self._received_bytes += more
        if self._received_bytes < TRIFLE_BYTES // 2:
            return
        self._received_bytes = 0
        budget = self.budget
        budget.measure()
        if (nbytes := held + more) > budget.room():
            if budget.spare < budget.headroom // 2:
                raise budget.refusal(nbytes, "the body")
            budget.want(nbytes)

    def _tick(self) -> None:
        seconds = _TICK_SECONDS
        try:
            self.budget.measure()
            is_urgent = any([step() for step in self.on_tick])  # noqa: C419  # All must run.
            if is_urgent and (self.queue.waits or self.budget.spare < self._safe_bytes):
                seconds = _URGENT_TICK_SECONDS
            self.is_resting = self._may_rest(is_urgent)
            self._relieve_and_survey(is_urgent)
        finally:
            self._tick_in(_RESTING_TICK_SECONDS if self.is_resting else seconds)

    def _tick_in(self, seconds: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._tick)

    def _may_rest(self, is_urgent: bool) -> bool:
        """Not while memory is scarce, since other workers may need this one to give some back."""
        now, cpu_seconds, budget = monotonic(), process_time(), self.budget
        is_working = cpu_seconds - self._cpu_seconds > _RESTING_SHARE * (now - self._ticked_at)
        if is_urgent or is_working or budget.wanted or budget.spare < budget.limit // 2:
            self._active_at = now
        self._ticked_at, self._cpu_seconds = now, cpu_seconds
        return now >= self._active_at + _REST_AFTER_SECONDS

    def _relieve_and_survey(self, is_urgent: bool) -> None:
        now = monotonic()
        wanted = self.budget.wanted if now >= self._relieved_at + _RELIEF_SECONDS else 0
        if wanted:
            self._relieved_at = now
            for give_back in self.on_shortage:
                give_back(wanted)
        if self._survey is None or self._survey.done():
            self._survey_if_due(now, bool(wanted), is_urgent)

    def _survey_if_due(self, now: float, is_short: bool, is_urgent: bool) -> None:
        """A new process or mapping comes with some change in the worker's pages, or users' code."""
        sizes = self.budget.own_used, self.budget.footprint.root.pages.read().shared
        is_idle = sizes == self._surveyed_bytes and not is_urgent
        seconds = _IDLE_SURVEY_SECONDS if is_idle else _SURVEY_SECONDS
        if is_idle and self.is_resting and len(self.budget.footprint.processes) == 1:
            seconds = _RESTING_SURVEY_SECONDS
        if is_short or now >= self._surveyed_at + seconds:
            self._surveyed_at, self._surveyed_bytes = now, sizes
            loop = asyncio.get_running_loop()
            self._survey = loop.run_in_executor(None, self._survey_now, is_short)

    def _survey_now(self, is_short: bool) -> None:
        if is_short:
            if monotonic() >= self._collected_at + _COLLECTION_SECONDS:
                self._collected_at = monotonic()
                gc.collect()  # A failure's frames can hold tensors in a cycle.
            release_heap()
        self.budget.survey()
