"""Keeps all workers in the repository's state, those that join later included."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import replace
from typing import IO

from jitserve.core.snapshot import Processes, Snapshot
from jitserve.repository.loads import Load
from jitserve.repository.manager import Repository
from jitserve.repository.scan import Root
from jitserve.server.channel import ChannelClosed
from jitserve.server.handle import WorkerHandle
from jitserve_engines.errors import Error, LoadError

log = logging.getLogger(__name__)

_RETRY_PAUSES = (0.1, 1.0, 3.0)  # In seconds, between the tries of a restore.


class Replication:
    """The `Workers` of its repository."""

    def __init__(self, roots: Sequence[Root], allow_python: bool) -> None:
        self.repository = Repository(roots, self, allow_python)
        self.workers: list[WorkerHandle] = []
        """Those that are in step, and so accept connections."""
        self.processes = Processes()
        self.failed_devices: dict[str, str] = {}
        self.device_tables: dict[str, IO[bytes]] = {}
        self._has_joined = asyncio.Event()
        self._retrying = asyncio.Lock()
        self._suspects: set[int] = set()  # Loads that a worker died restoring.

    async def join(self, worker: WorkerHandle) -> None:
        """Bring a new worker to the present state. Raises `ChannelClosed` if it dies."""
        await self._catch_up(worker)
        self.workers = sorted([*self.workers, worker], key=lambda each: each.index)
        self._has_joined.set()
        await self._catch_up(worker)  # Now the state lists this worker, too.

    def remove(self, worker: WorkerHandle) -> None:
        self.workers = [each for each in self.workers if each is not worker]

    async def load(self, load: Load) -> Load:
        """One worker compiles it while the others wait, and then they map the result."""
        try:
            load = await (await self.least_busy()).load(load)
        except ChannelClosed:  # That may have had another cause, so it gets a second try.
            async with self._retrying:
                worker = await self.least_busy()
                try:
                    load = await worker.load(load)
                except ChannelClosed:
                    raise LoadError(await _death_of(worker)) from None
        while lacking := [each for each in self._living() if load.id not in each.load_ids]:
            await on_all(each.load(load) for each in lacking)  # More may join meanwhile.
        return load

    async def publish(self) -> None:
        await on_all(map(self._catch_up, self.workers))

    async def least_busy(self) -> WorkerHandle:
        """It waits for a worker if there is none."""
        while not (living := self._living()):
            self._has_joined.clear()
            await self._has_joined.wait()
        return min(living, key=lambda each: each.loads_under_way)

    def _living(self) -> list[WorkerHandle]:
        return [each for each in self.workers if not each.channel.is_closed]

    async def _catch_up(self, worker: WorkerHandle) -> None:
        """The state may change at every wait, so go on until nothing is left to do."""
        while True:
            async with worker.applying:
                if not (missing := self._missing(worker)):
                    if worker.follows(snapshot := self._snapshot()):
                        return
                    await worker.apply(snapshot)
                    continue
            await self._restore_some(worker, missing)

    def _missing(self, worker: WorkerHandle) -> list[Load]:
        return [each for each in self.repository.serving() if each.id not in worker.load_ids]

    async def _restore_some(self, worker: WorkerHandle, missing: Sequence[Load]) -> None:
        """Side by side. Suspects go last and alone, so that a second death names the culprit."""
        if all(each.done() for each in worker.restores):
            loads = [each for each in missing if each.id not in self._suspects] or missing[:1]
            worker.restores = [asyncio.create_task(self._restore(worker, each)) for each in loads]
        restores = worker.restores  # Several changes may wait for the same ones.
        await asyncio.wait(restores)
        for each in restores:
            each.result()
        if worker.channel.is_closed:
            raise ChannelClosed("the worker has died.")

    async def _restore(self, worker: WorkerHandle, load: Load) -> None:
        is_suspect = load.id in self._suspects
        try:
            await _load_with_retries(worker, load)
        except ChannelClosed:
            if not is_suspect:
                self._suspects.add(load.id)
                return
            self.repository.give_up(load, await _death_of(worker))
        except Error as error:
            self.repository.give_up(load, str(error))
        self._suspects.discard(load.id)

    def _snapshot(self) -> Snapshot:
        processes = replace(self.processes, workers=tuple(w.process.pid for w in self.workers))
        failed = dict(self.failed_devices)
        return replace(self.repository.snapshot(), processes=processes, failed_devices=failed)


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
                await worker.load(replace(load, is_restore=True))
            return
        except Error as error:
            if pause is None or isinstance(error, ChannelClosed):
                raise
            log.warning("worker %d will try %s again: %s", worker.index, load.model, error)
            await asyncio.sleep(pause)


async def _death_of(worker: WorkerHandle) -> str:
    return f"a worker died twice while loading it ({await asyncio.shield(worker.death)})."
