"""The lives of the workers: it starts them, replaces those that die, and stops them."""

import asyncio
import contextlib
import logging
import os
from collections import Counter
from collections.abc import Sequence
from time import monotonic

from jitserve.core.snapshot import Processes
from jitserve.scheduling.shared import clear_gauges
from jitserve.server.channel import ChannelClosed
from jitserve.server.handle import WorkerHandle
from jitserve.server.process import WorkerProcess
from jitserve.server.replication import Replication
from jitserve.server.worker_setup import WorkerSetup
from jitserve_engines.errors import Error

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1.0  # After a replacement that could not start.


class Fleet:
    def __init__(
        self, setups: Sequence[WorkerSetup], replication: Replication, receiver: object
    ) -> None:
        """`receiver` takes the workers' calls."""
        self._setups = setups
        self._replication = replication
        self._receiver = receiver
        self._living: dict[int, WorkerHandle] = {}  # By process id.
        self._keepers: list[asyncio.Task[None]] = []
        self._deaths: Counter[str] = Counter()
        replication.processes = Processes(os.getpid())

    async def start(self, processes: Sequence[WorkerProcess]) -> None:
        """Returns once all accept connections. Raises `Error` if one cannot start."""
        workers = [self._enrol(index, process) for index, process in enumerate(processes)]
        self.reap()
        outcomes = await asyncio.gather(*map(self._join, workers), return_exceptions=True)
        for worker, outcome in zip(workers, outcomes, strict=True):
            if isinstance(outcome, ChannelClosed):
                raise Error(f"a worker died while it was starting ({await worker.death}).")
            if outcome is not None:
                raise outcome
        self._keepers = [asyncio.create_task(self._keep(worker)) for worker in workers]
        await self._replication.publish()

    def reap(self) -> None:
        """For SIGCHLD. As a container's first process, the supervisor also inherits orphans."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (worker := self._living.pop(ended[0], None)) is not None:
                    worker.note_end(ended[1])
                    self._replication.remove(worker)
                    self._free_what_it_held(worker.index)

    def notify(self, method: str, *arguments: object) -> None:
        for worker in self._replication.workers:
            worker.channel.notify(method, *arguments)

    def begin_stopping(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        self.notify("begin_stopping")

    async def stop(self, seconds: float) -> None:
        """Give the workers so long to answer what they have accepted. Returns when all are gone."""
        self.notify("stop", True)
        for worker in set(self._living.values()) - set(self._replication.workers):
            worker.process.kill()
        try:
            await self._wait_for_deaths(seconds)
        finally:  # A second Ctrl-C cancels the wait.
            self.notify("stop", False)
            await self._wait_for_deaths(_PAUSE_SECONDS)
            for worker in self._living.values():
                worker.process.kill()
            await self._wait_for_deaths(_PAUSE_SECONDS)

    async def _wait_for_deaths(self, seconds: float) -> None:
        if deaths := [worker.death for worker in self._living.values()]:
            await asyncio.wait(deaths, timeout=seconds)

    def _free_what_it_held(self, index: int) -> None:
        repository, devices = self._replication.repository, self._replication.device_tables
        versions = (load.table for load in repository.kept() if load.table is not None)
        for table in (self._setups[index].table, *devices.values(), *versions):
            clear_gauges(table, index)
        self.notify("forget_worker", index, repository.snapshot().load_ids)

    def _enrol(self, index: int, process: WorkerProcess) -> WorkerHandle:
        self._living[process.pid] = WorkerHandle(self._setups[index], process, self._receiver)
        return self._living[process.pid]

    async def _join(self, worker: WorkerHandle) -> None:
        await worker.start()
        await self._replication.join(worker)
        await worker.call("accept")
        self._replication.repository.publish_soon()  # It must not wait for a stuck worker.

    async def _keep(self, worker: WorkerHandle) -> None:
        """Keeps one worker's place filled."""
        index = worker.index
        while True:
            await self._note_death(worker)
            started = monotonic()
            worker = self._enrol(index, await _new_process())
            try:
                await self._join(worker)
            except Error as error:
                if not isinstance(error, ChannelClosed):
                    log.error("worker %d cannot start again: %s", index, error)
                worker.process.kill()
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            self.notify("rebalance")
            seconds = monotonic() - started
            log.info("worker %d is back as process %d (%.2f s)", index, worker.process.pid, seconds)

    async def _note_death(self, worker: WorkerHandle) -> None:
        crash, replication = await asyncio.shield(worker.death), self._replication
        replication.note_crash(f"worker {worker.index} (process {worker.process.pid})", crash)
        self._deaths[crash.cause] += 1
        times = os.times()
        replication.update_processes(
            deaths=dict(self._deaths), dead_cpu_seconds=times.children_user + times.children_system
        )


async def _new_process() -> WorkerProcess:
    while True:
        try:
            return WorkerProcess()
        except OSError as error:
            log.error("cannot start a worker: %s", error)
            await asyncio.sleep(_PAUSE_SECONDS)
