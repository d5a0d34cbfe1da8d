"""The processes of one version's code in one worker: which takes a call, and when one is replaced.

There is one to begin with, and it takes all calls, so they share their module's state. Only calls
that compute for a noticeable time, and would wait for each other's interpreter, spread to more.
"""

import asyncio
import dataclasses
import logging
import math
from time import monotonic

from jitserve.functions.errors import FunctionError, ended
from jitserve.functions.processes.death import Death
from jitserve.functions.processes.job import Job
from jitserve.functions.processes.messages import Imported, Setup
from jitserve.functions.processes.probes import FROZEN_SECONDS
from jitserve.functions.processes.process import Process
from jitserve.scheduling.statistics import Counter
from jitserve_engines.errors import LoadError, UnavailableError
from jitserve_engines.runtime import ledger

log = logging.getLogger(__name__)

_WATCH_SECONDS, _TIDY_SECONDS = 0.1, 2.0
_IDLE_SECONDS = 60.0  # After which a process other than the first ends.
_PAUSE_SECONDS = 1.0  # After the only process could not start.
# In CPU seconds. Light calls never spread, and those below heavy only from a saturated process.
_LIGHT_CALL, _HEAVY_CALL, _LONG_CALL = 0.001, 0.01, 0.1
_MOST_TRIES = 3
_MOST_RETIRED = 4


class ProcessPool:
    """It may be made on any thread, and then belongs to `loop`."""

    imported: Imported

    def __init__(
        self, setup: Setup, most: int, restarts: Counter, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.package = setup.package
        self._name = f"{setup.home.model} version {setup.home.version}"
        self._setup = setup
        self._most = most
        self._restarts = restarts
        self._loop = loop
        self._opened: asyncio.Future[None] = self._loop.create_future()
        self._serving: list[Process] = []  # Oldest first.
        self._retired: dict[Process, str] = {}  # With why. Each only finishes its calls.
        self._start_seconds = 0.0
        self._failure, self._failed_at = "", -math.inf
        self._is_watching = self._is_closed = False

    @property
    def processes(self) -> list[Process]:
        return [*self._serving, *self._retired]

    async def open(self) -> None:
        """Import the code. Raises `LoadError`."""
        self._grow()
        await self._opened
        self._tidy()

    async def close(self) -> None:
        """No call is under way. Returns when its processes have ended."""
        self._is_closed = True
        processes, self._serving = self.processes, []
        for process in processes:
            process.stop()
        await asyncio.gather(*(process.life for process in processes))

    def place(self, job: Job) -> None:
        """Give a call that has not begun to a process."""
        job.invocation.on_end = job.progress = None
        if not job.is_wanted:
            self._loop.call_soon(job.done, None, ended())
        elif (process := self._choose(job)) is None:
            error = UnavailableError(f"the Python code of {self._name} is down: {self._failure}")
            self._loop.call_soon(job.done, None, error)
        else:
            process.add(job)
            if not self._is_watching:
                self._is_watching = True
                self._loop.call_later(_WATCH_SECONDS, self._watch)

    def retire(self, process: Process, cause: str, why: str, details: str = "") -> None:
        """It takes no more calls, and is killed once those that can finish have."""
        if process not in self._serving:
            return
        self._serving.remove(process)
        self._retired[process] = why
        self._note_restart(process, cause, why + details)
        process.withdraw_unbegun()
        for oldest in list(self._retired)[:-_MOST_RETIRED]:
            oldest.kill()

    def note_ready(self, process: Process, imported: Imported) -> None:
        self._start_seconds = monotonic() - process.started_at
        if not self._opened.done():
            self.imported = imported
            self._setup = dataclasses.replace(self._setup, sources=imported.sources)
            self._opened.set_result(None)

    def note_death(self, process: Process, death: Death) -> None:
        jobs, suspects = list(process.jobs.values()), []
        process.jobs.clear()
        why = self._retired.pop(process, f"it died with {death.how}")
        if process in self._serving:
            self._serving.remove(process)
            if process.import_error is not None:
                self._note_failure(process.import_error)
            else:
                suspects = death.suspects(jobs)
                self._note_crash(process, death, suspects)
        for job in jobs:
            if job in suspects:
                job.done(None, FunctionError(f"the process of {job} died with {death.how}."))
            elif not job.has_begun and job.tries < _MOST_TRIES:
                self.place(job)
            else:
                message = f"a Python process of {self._name} was restarted: {why}. Try again."
                job.done(None, UnavailableError(message))

    def _choose(self, job: Job) -> Process | None:
        if not self._serving:
            return self._grow()
        free = [each for each in self._serving if not each.probes.is_stalled()]
        if not free:
            return self._grow() or self._serving[0]
        first = next((each for each in free if each.is_ready), free[0])
        if not _is_crowded(first, job):
            return first
        if all(_is_crowded(each, job) for each in free) and (new := self._grow()):
            free.append(new)
        return min(free, key=lambda each: each.backlog + self._start_seconds * (not each.is_ready))

    def _grow(self) -> Process | None:
        """Start a process, if that is allowed and possible."""
        since_failure = monotonic() - self._failed_at
        if since_failure < (_IDLE_SECONDS if self._serving else _PAUSE_SECONDS):
            return None
        if self._serving and not self._has_room():
            return None
        try:
            process = Process(self._setup, self)
        except OSError as error:
            self._note_failure(LoadError(f"no process can be started for it: {error}."))
            return None
        self._serving.append(process)
        return process

    def _has_room(self) -> bool:
        return len(self._serving) < self._most and ledger.has_room(2 * self.imported.private_bytes)

    def _watch(self) -> None:
        """While there are calls."""
        for process in self.processes:
            self._give_up_overdue(process)
            if process in self._retired and not process.has_calls_that_can_finish:
                process.kill()
            elif process.jobs and process.is_stuck_between_calls:
                why = f"it has not responded for {FROZEN_SECONDS:g} s, although no call runs in it"
                process.replace("overrun", why)
            elif process.jobs:
                process.probe()
        self._keep_one_spare()
        self._is_watching = any(process.jobs for process in self.processes)
        if self._is_watching:
            self._loop.call_later(_WATCH_SECONDS, self._watch)

    def _give_up_overdue(self, process: Process) -> None:
        if overdue := process.overdue_jobs():
            why = "a call did not stop when its time was up"
            self.retire(process, "overrun", why, f": {', '.join(map(str, overdue))}")
            for job in overdue:
                process.give_up(job)

    def _keep_one_spare(self) -> None:
        """Beside a long computation, so that a second one need not wait for an import."""
        if any(each.backlog >= _LONG_CALL for each in self._serving):
            idle = next((each for each in self._serving if not each.jobs), None) or self._grow()
            if idle is not None:
                idle.used_at = monotonic()

    def _tidy(self) -> None:
        if self._is_closed:
            return
        for process in self._serving[1:]:
            if not process.jobs and monotonic() - process.used_at > _IDLE_SECONDS:
                self._serving.remove(process)
                process.stop()
        for process in self._serving:
            process.trim()
        self._loop.call_later(_TIDY_SECONDS, self._tidy)

    def _note_crash(self, process: Process, death: Death, suspects: list[Job]) -> None:
        why = f"it died with {death.how} while it ran {', '.join(map(str, suspects)) or 'no call'}"
        self._note_restart(process, "crash", why, death.where)
        if suspects and death.is_own_fault:
            calls = [job.invocation.call for job in suspects]
            suspects[0].invocation.dispatcher.report_crash(death.how, calls)

    def _note_restart(
        self, process: Process, cause: str, why: str, where: Exception | None = None
    ) -> None:
        self._restarts.add(cause)
        message = "restarting a Python process of %s (process %d): %s"
        log.error(message, self._name, process.pid, why, exc_info=where)
        if process.has_served and not self._serving:  # Or one that dies unused would do so forever.
            self._grow()

    def _note_failure(self, error: Exception) -> None:
        self._failure, self._failed_at = str(error), monotonic()
        if self._opened.done():
            log.error("cannot start a Python process of %s: %s", self._name, error)
        else:
            self._opened.set_exception(error)


def _is_crowded(process: Process, job: Job) -> bool:
    """Whether the call would do better in another process."""
    seconds = job.profile.cpu_seconds
    if seconds < _LIGHT_CALL or process.backlog < _LIGHT_CALL:
        return False
    return seconds >= _HEAVY_CALL or process.probes.was_saturated
