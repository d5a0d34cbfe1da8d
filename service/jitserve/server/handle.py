"""One worker, as the supervisor sees it."""

import asyncio
import contextlib
import logging
import signal
from dataclasses import replace
from typing import Any

from jitserve.core.crashes import Crash
from jitserve.core.snapshot import Snapshot, Update
from jitserve.repository.loads import Load
from jitserve.scheduling import running
from jitserve.server.channel import Channel, ChannelClosed
from jitserve.server.process import WorkerProcess
from jitserve.server.worker_setup import LAST_REPLIES_SECONDS, WorkerSetup
from jitserve.system.shared_files import shared_file
from jitserve_engines.errors import LoadError

log = logging.getLogger(__name__)

STUCK_SECONDS = 60
"""Generous, since a library may hold the interpreter for a while."""

_BUSY_SHARE = 0.05  # Of a core. Threads that wait for the interpreter use a little, too.
_RESTORES_AT_ONCE = 8
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGTRAP", "SIGSYS")


class LoadTimeout(LoadError):
    """The load goes on, so its worker is being replaced."""


class WorkerHandle:
    """Its calls raise `ChannelClosed` once the worker has died."""

    def __init__(self, setup: WorkerSetup, process: WorkerProcess, receiver: object) -> None:
        """`receiver` takes the worker's own calls."""
        self.index = setup.index
        self.process = process
        self.channel = Channel(process.messages, process.descriptors, receiver)
        self.death: asyncio.Future[Crash] = asyncio.get_running_loop().create_future()
        self.load_ids: set[int] = set()
        self.loads_under_way = 0
        self.catching_up: asyncio.Task[None] | None = None
        self.restoring = asyncio.Semaphore(_RESTORES_AT_ONCE)
        self.is_leaving = False
        """Whether it only finishes its calls, and then ends."""
        self._setup = setup
        self._notes = shared_file()
        self._snapshot: Snapshot | None = None
        self._last_sent = Snapshot()
        self._serving = asyncio.create_task(self.channel.serve())
        self._serving.add_done_callback(lambda _: process.kill())  # It is of no use without one.

    async def start(self) -> None:
        await self.call("start", self._setup, self._notes)

    def note_end(self, status: int) -> None:
        """Takes what `os.wait` gave."""
        cause = self.process.note_end(status)
        with self._notes:
            notes = running.read(self._notes)
        is_fault = cause in _FAULTS or any(note.has_crashed for note in notes)
        self.death.set_result(Crash.of(cause, is_fault, notes))
        self.channel.close()

    async def call(self, method: str, *arguments: object) -> Any:
        """The method may take any time, but a worker that is stuck meanwhile is killed."""
        watching = asyncio.create_task(self._kill_if_stuck())
        try:
            return await self.channel.call(method, *arguments)
        finally:
            watching.cancel()

    async def load(self, load: Load) -> Load:
        """Returns it with its result."""
        self.loads_under_way += 1
        seconds = self._setup.settings.load_timeout
        try:
            async with asyncio.timeout(seconds):
                result = await self.call("load", load)
        except TimeoutError:
            self._leave()
            raise LoadTimeout(f"loading took more than {seconds:g} s (--load-timeout).") from None
        finally:
            self.loads_under_way -= 1
        self.load_ids.add(load.id)
        return replace(load, result=load.result or result)

    def follows(self, snapshot: Snapshot) -> bool:
        return snapshot == self._snapshot and self.load_ids <= snapshot.load_ids

    async def apply(self, snapshot: Snapshot) -> None:
        self.load_ids &= snapshot.load_ids
        update, self._last_sent = Update.between(self._last_sent, snapshot), snapshot
        await self.call("update", update)
        self._snapshot = snapshot

    def _leave(self) -> None:
        """Nothing but the end of its process stops a thread in native code."""
        if not self.is_leaving:
            log.warning("worker %d is being replaced, to stop a load that does not end", self.index)
            self.is_leaving = True
            self.process.kill(signal.SIGTERM)
            seconds = self._setup.settings.grace + 2 * LAST_REPLIES_SECONDS
            asyncio.get_running_loop().call_later(seconds, self.process.kill)

    async def _kill_if_stuck(self) -> None:
        await asyncio.sleep(1)
        while await self._responds():
            await asyncio.sleep(1)
        if not self.channel.is_closed:
            log.error(
                "worker %d has not responded for %d s, so it is killed", self.index, STUCK_SECONDS
            )
            self.process.kill()
            self.channel.close()

    async def _responds(self) -> bool:
        """It counts seconds one by one, so that a pause of the whole server counts as one."""
        ping, silent = asyncio.create_task(self._ping()), 0
        while silent < STUCK_SECONDS:
            before = self.process.cpu_seconds()
            if (await asyncio.wait([ping], timeout=1))[0]:
                return True
            silent = 0 if self._is_loading_hard(before) else silent + 1
        return False

    def _is_loading_hard(self, cpu_seconds_before: float | None) -> bool:
        """A back end may hold the interpreter for as long as it compiles, and so may imports."""
        if not self.loads_under_way and self._snapshot is not None:
            return False
        before, now = cpu_seconds_before, self.process.cpu_seconds()
        return before is None or now is None or now - before > _BUSY_SHARE

    async def _ping(self) -> None:
        with contextlib.suppress(ChannelClosed):
            await self.channel.call("ping")
