"""Keeps all workers in the repository's state, those that join later included."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import replace
from typing import IO, Any

from jitserve.core.crashes import Crash
from jitserve.core.demands import Usage, VersionKey
from jitserve.core.snapshot import Processes, Snapshot
from jitserve.repository.loads import Load
from jitserve.repository.manager import Repository
from jitserve.repository.scanning.scan import Obstacle
from jitserve.repository.sources.source import Source
from jitserve.scheduling.sequence_table import SequenceTable
from jitserve.server.channel import ChannelClosed
from jitserve.server.handle import LoadTimeout, WorkerHandle
from jitserve.server.load_blame import LoadBlame
from jitserve.server.quarantine import Quarantine
from jitserve.settings import Settings
from jitserve_engines.errors import Error

log = logging.getLogger(__name__)

_RETRY_PAUSES = (0.1, 1.0, 3.0)  # In seconds, between the tries of a restore.


class Replication:
    """The `Workers` of its repository."""

    def __init__(
        self, sources: Sequence[Source], settings: Settings, sequences: SequenceTable
    ) -> None:
        self._sequences = sequences
        self._has_one_compiler = bool(settings.model_memory)
        self.repository = Repository(sources, self, settings.allow_python, settings.model_memory)
        self.workers: list[WorkerHandle] = []
        """Those that are in step, and so accept connections."""
        self.processes = Processes()
        self.failed_devices: dict[str, str] = {}
        self.device_tables: dict[str, IO[bytes]] = {}
        self._has_joined = asyncio.Event()
        self._retrying = asyncio.Lock()
        self._blame = LoadBlame()
        self._quarantine = Quarantine(self.repository.publish_soon)

    async def join(self, worker: WorkerHandle) -> None:
        """Bring a new worker to the present state. Raises `ChannelClosed` if it dies."""
        await self._catch_up(worker)
        if worker.is_leaving:
            raise ChannelClosed("the worker is being replaced.")
        self.workers = sorted([*self.workers, worker], key=lambda each: each.index)
        self._has_joined.set()
        await self._catch_up(worker)  # Now the state lists this worker, too.

    def remove(self, worker: WorkerHandle) -> None:
        self.workers = [each for each in self.workers if each is not worker]

    def note_crash(self, process: str, crash: Crash) -> None:
        log.error("%s died: %s", process, crash, extra={"fields": crash.fields})
        self._quarantine.note(crash)

    def update_processes(self, **figures: Any) -> None:
        self.processes = replace(self.processes, **figures)
        self.repository.publish_soon()

    async def load(self, load: Load) -> Load:
        """One worker compiles it while the others wait, and then they map the result."""
        try:
            while load.result is None:
                load = await self._try(load)
            while not load.is_trial and (lacking := self._lacking(load)):
                now = lacking[:1] if load.is_large else lacking
                await on_all(self._try(load, each) for each in now)  # More may join meanwhile.
        finally:
            self._blame.forget(load)
        return load

    async def publish(self) -> None:
        await on_all(map(self._catch_up, self.workers))

    async def usage(self) -> Sequence[Usage]:
        reports: list[Usage] = []

        async def ask(worker: WorkerHandle) -> None:
            reports.append(await worker.call("usage"))

        await on_all(map(ask, self._living()))
        return reports

    def refuse(self, version: VersionKey, reason: str) -> None:
        for worker in self.workers:
            worker.channel.notify("refuse", version, reason)

    def has_sequences(self, load_id: int) -> bool:
        return self._sequences.holds(load_id)

    async def least_busy(self) -> WorkerHandle:
        """It waits for a worker if there is none."""
        while not (living := self._living()):
            self._has_joined.clear()
            await self._has_joined.wait()
        return min(living, key=lambda each: each.loads_under_way)

    async def _compiler(self) -> WorkerHandle:
        """The compiler's libraries stay in each worker that has used them, and take 40 MB."""
        least_busy = await self.least_busy()
        return self._living()[0] if self._has_one_compiler else least_busy

    def _lacking(self, load: Load) -> list[WorkerHandle]:
        return [each for each in self._living() if load.id not in each.load_ids]

    def _living(self) -> list[WorkerHandle]:
        return [each for each in self.workers if not (each.channel.is_closed or each.is_leaving)]

    async def _try(self, load: Load, worker: WorkerHandle | None = None) -> Load:
        """Returns it as it was if the worker dies, unless it is to blame for that."""
        async with self._retrying if self._blame.suspects(load) else contextlib.nullcontext():
            worker = worker or await self._compiler()
            try:
                return await worker.load(load)
            except ChannelClosed:
                self._blame.note(load, await asyncio.shield(worker.death))
                return load

    def _catch_up(self, worker: WorkerHandle) -> Awaitable[None]:
        """All changes that come while it is under way share one."""
        if worker.catching_up is None or worker.catching_up.done():
            worker.catching_up = asyncio.create_task(self._send_changes(worker))
        return asyncio.shield(worker.catching_up)

    async def _send_changes(self, worker: WorkerHandle) -> None:
        """The state may change at every wait, so go on until nothing is left to do."""
        while not worker.is_leaving:
            if missing := self._missing(worker):
                await self._restore_some(worker, missing)
            elif worker.follows(snapshot := self._snapshot()):
                return
            else:
                await worker.apply(snapshot)

    def _missing(self, worker: WorkerHandle) -> list[Load]:
        return [each for each in self.repository.kept() if each.id not in worker.load_ids]

    async def _restore_some(self, worker: WorkerHandle, missing: Sequence[Load]) -> None:
        """Side by side. Suspects go last and alone, so that a second death names the culprit."""
        loads = [each for each in missing if not self._blame.suspects(each)] or missing[:1]
        await on_all(self._restore(worker, each) for each in loads)
        if worker.channel.is_closed:
            raise ChannelClosed("the worker has died.")

    async def _restore(self, worker: WorkerHandle, load: Load) -> None:
        load = replace(load, is_restore=True)
        try:
            try:
                await _load_with_retries(worker, load)
            except ChannelClosed:
                self._blame.note(load, await asyncio.shield(worker.death))
                return
        except Error as error:
            self.repository.give_up(load, Obstacle(str(error)))
        self._blame.forget(load)

    def _snapshot(self) -> Snapshot:
        pids = tuple(each.process.pid for each in self.workers)
        return replace(
            self.repository.snapshot(),
            failed_devices=dict(self.failed_devices),
            quarantines=dict(self._quarantine.reasons),
            processes=replace(self.processes, workers=pids, crashes=dict(self._quarantine.counts)),
        )


async def on_all(calls: Iterable[Awaitable[object]]) -> None:
    """Waits for all, and then raises the first error. A worker's death is none."""
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException) and not isinstance(outcome, ChannelClosed):
            raise outcome


async def _load_with_retries(worker: WorkerHandle, load: Load) -> None:
    """It has loaded before, so what is in its way now may pass."""
    for pause in (*_RETRY_PAUSES, None):
        try:
            async with worker.restoring:
                await worker.load(load)
            return
        except Error as error:
            if pause is None or isinstance(error, ChannelClosed | LoadTimeout):
                raise
            log.warning("worker %d will try %s again: %s", worker.index, load.model, error)
            await asyncio.sleep(pause)
