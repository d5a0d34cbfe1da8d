"""One Python process as its worker sees it: its calls, whether it responds, and its end."""

import asyncio
import atexit
import contextlib
from functools import partial
from time import monotonic
from typing import Protocol

from jitserve.functions.errors import FunctionError, ended
from jitserve.functions.processes.arena import ArenaReader, ArenaWriter
from jitserve.functions.processes.channel import Channel
from jitserve.functions.processes.child import Child
from jitserve.functions.processes.death import Death
from jitserve.functions.processes.job import GRACE_SECONDS, Job
from jitserve.functions.processes.messages import QUESTIONS, Imported, Kind, Message, Setup
from jitserve.functions.processes.probes import Probes
from jitserve.functions.processes.progress import Progress, ProgressTable
from jitserve.functions.processes.values import Failure, restore
from jitserve_engines.errors import LoadError

IMPORT_SECONDS = 120.0
"""Only a few loads run at a time, so an import that never ends would hold up other models."""

_living: set["Process"] = set()


class Owner(Protocol):
    def place(self, job: Job) -> None:
        """Take back a call that has not begun."""

    def retire(self, process: "Process", cause: str, why: str) -> None: ...

    def note_ready(self, process: "Process", imported: Imported) -> None: ...

    def note_death(self, process: "Process", death: Death) -> None:
        """Its `jobs` are the owner's to end."""


class Process:
    """Use it only on the event loop. Raises `OSError` if it cannot be started."""

    def __init__(self, setup: Setup, owner: Owner) -> None:
        self.jobs: dict[int, Job] = {}
        self.is_ready = False
        self.import_error: Exception | None = None
        self.probes = Probes()
        self.started_at = self.used_at = monotonic()
        self._setup = setup
        self._owner = owner
        self._child = child = Child()
        self.pid = child.pid
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(child.close)
            on_failure.callback(child.kill)
            self._arenas = ArenaReader(child.incoming), ArenaWriter(child.outgoing)
            self._progress = ProgressTable(child.progress)
            on_failure.pop_all()
        self._main = Channel(child.stream, *self._arenas, self._take)
        self._lines: dict[Channel, Progress] = {}
        self._free_lines: list[Channel] = []
        self.life = asyncio.create_task(self._live())
        _living.add(self)

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs)

    @property
    def has_served(self) -> bool:
        return any(progress.was_used for progress in self._lines.values())

    @property
    def backlog(self) -> float:
        """About how many CPU seconds its calls take."""
        return sum(job.profile.cpu_seconds for job in self.jobs.values())

    @property
    def has_calls_that_can_finish(self) -> bool:
        begun = (job for job in self.jobs.values() if job.has_begun and not job.has_had_its_grace)
        return any(not self.probes.is_stalled(job.profile.is_async) for job in begun)

    @property
    def is_stuck_between_calls(self) -> bool:
        """As when a thread that its code has left behind holds the interpreter."""
        return self.probes.is_frozen and not any(job.has_begun for job in self.jobs.values())

    def overdue_jobs(self) -> list[Job]:
        """One that has not begun is not at fault while a call in its time holds it up."""
        overdue = [job for job in self.jobs.values() if job.is_overdue]
        is_in_use = any(job.has_begun and job.is_wanted for job in self.jobs.values())
        return [job for job in overdue if job.has_begun or not is_in_use]

    def add(self, job: Job) -> None:
        self.jobs[job.number] = job
        self.used_at = monotonic()
        job.invocation.on_end = partial(self._end, job)
        if self.is_ready:
            self._send(job)

    def probe(self) -> None:
        if self.is_ready and self.probes.ask():
            self._main.send(Kind.PROBE)

    def trim(self) -> None:
        if self.is_ready:
            self._arenas[1].trim()
            self._main.send(Kind.TRIM)

    def give_up(self, job: Job) -> None:
        """Free an overdue call's slot, and stop its code as far as a thread can be stopped."""
        self._main.send(Kind.INTERRUPT, job.number)
        del self.jobs[job.number]
        job.done(None, ended())

    def withdraw_unbegun(self) -> None:
        for job in self.jobs.values():
            if not job.has_begun:
                self._main.send(Kind.WITHDRAW, job.number)

    def stop(self) -> None:
        """For one that has no calls."""
        self._main.hang_up()
        asyncio.get_running_loop().call_later(GRACE_SECONDS * self.is_ready, self._child.kill)

    def replace(self, cause: str, why: str) -> None:
        """End it now. `cause` is for the metric, and `why` for the log and its calls."""
        if self.is_ready:
            self._owner.retire(self, cause, why)
            self.kill()
        else:
            self._fail_import(LoadError(f"importing {self._setup.file.name} was stopped: {why}."))

    def kill(self) -> None:
        self._child.kill()

    async def _live(self) -> None:
        child = self._child
        limit = asyncio.get_running_loop().call_later(IMPORT_SECONDS, self._check_is_imported)
        try:
            self._main.send(Kind.SETUP, value=self._setup)
        except Exception as error:  # There is no memory for its source.
            self._fail_import(error)
        code = await child.wait()
        limit.cancel()
        for channel in (self._main, *self._lines):
            channel.drain()
        death = Death(code, child.last_words())
        child.close()
        _living.discard(self)
        if not self.is_ready and self.import_error is None:
            name = self._setup.file.name
            self.import_error = LoadError(f"importing {name} ended its process: {death.how}.")
            self.import_error.__cause__ = death.where
        self._owner.note_death(self, death)

    def _check_is_imported(self) -> None:
        if not self.is_ready:
            name, seconds = self._setup.file.name, IMPORT_SECONDS
            self._fail_import(LoadError(f"{name} is still being imported after {seconds:g} s."))

    def _fail_import(self, error: Exception) -> None:
        self.import_error = self.import_error or error
        self.kill()

    def _send(self, job: Job) -> None:
        job.tries += 1
        try:
            if not self._free_lines:
                self._add_line()
            job.send(self._free_lines[-1])
            job.progress = self._lines[self._free_lines.pop()]
        except Exception as error:
            self._drop(job, error)

    def _add_line(self) -> None:
        line, number = Channel(self._child.connect(), *self._arenas, self._take), len(self._lines)
        self._lines[line] = self._progress.of_line(number)
        self._main.send(Kind.LINE, number)
        self._free_lines.append(line)

    def _drop(self, job: Job, error: Exception) -> None:
        """For a call that the process knows nothing of."""
        del self.jobs[job.number]
        job.invocation.on_end = None
        asyncio.get_running_loop().call_soon(job.done, None, error)

    def _end(self, job: Job) -> None:
        job.ended_at = monotonic()
        if job.progress is not None:
            job.progress.end(job.number)
            self._main.send(Kind.END, job.number)
        elif job.number in self.jobs:
            self._drop(job, ended())

    def _take(self, message: Message, channel: Channel) -> None:
        job = self.jobs.get(message.call)
        match message.kind:
            case kind if kind in QUESTIONS and job:
                job.answer(message, channel)
            case kind if kind in QUESTIONS:
                channel.send(Kind.ANSWER, 0, Failure.of(ended()), message.question)
            case Kind.RESULT if job:
                self._free_lines.append(channel)
                self._finish(job, message)
            case Kind.CLOSE if job:
                job.invocation.close_stream(message.value.load(may_import=False))
            case Kind.CANCEL if job:
                job.cancel(message.question)
            case Kind.WITHDRAWN if job:
                self._owner.place(self.jobs.pop(job.number))
            case Kind.ALIVE:
                self._note_alive(*message.value.load(may_import=False))
            case Kind.LOOP_ALIVE:
                self.probes.note_loop_alive()
            case Kind.EXHAUSTED:
                self.replace("memory", "it has grown until no call had memory left")
            case Kind.READY:
                self._note_import(message)

    def _note_alive(self, cpu_seconds: float, by_call: dict[int, float]) -> None:
        self.probes.note_alive(cpu_seconds)
        for job in self.jobs.values():
            job.profile.note_so_far(by_call.get(job.number, 0.0))

    def _note_import(self, message: Message) -> None:
        try:
            imported = message.value.load(may_import=False)
        except Exception as error:
            imported = Failure(LoadError, f"its functions cannot be described: {error}.", None)
        if isinstance(imported, Failure):
            self._fail_import(imported.error())
            return
        self.is_ready = True
        for job in list(self.jobs.values()):
            self._send(job)
        self._owner.note_ready(self, imported)

    def _finish(self, job: Job, message: Message) -> None:
        del self.jobs[job.number]
        self.used_at = monotonic()
        try:
            flat, cpu_seconds = message.value.load(may_import=False)
        except Exception as error:
            job.done(None, FunctionError(f"{job} returned what cannot be sent: {error}."))
            return
        job.profile.note(cpu_seconds, self.used_at - job.invocation.started_at)
        if isinstance(result := restore(flat), Failure):
            job.done(None, result.error())
        else:
            job.done(result, None)


def running() -> list[Process]:
    """Those of this worker."""
    return list(_living)


@atexit.register
def _stop_all() -> None:
    """Gives users' exit handlers a moment before the worker's end kills their processes."""
    until = monotonic() + GRACE_SECONDS / 2
    for process in _living:
        process._main.hang_up()
    for process in _living:
        process._child.join(until - monotonic())
