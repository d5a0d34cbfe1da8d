"""Keeps all workers in the repository's state, those that join later included."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import replace

from jitserve.core.snapshot import Processes, Snapshot
from jitserve.repository.loads import Load
from jitserve.repository.manager import Repository
from jitserve.repository.scan import Root
from jitserve.server.channel import ChannelClosed
from jitserve.server.handle import WorkerHandle
from jitserve_engines.errors import Error, LoadError


class Replication:
    """The `Workers` of its repository."""

    def __init__(self, roots: Sequence[Root], allow_python: bool) -> None:
        self.repository = Repository(roots, self, allow_python)
        self.workers: list[WorkerHandle] = []
        """Those that are in step, and so accept connections."""
        self.processes = Processes()
        self.failed_devices: dict[str, str] = {}
        self._has_joined = asyncio.Event()
        self._retrying = asyncio.Lock()
        self._deaths: Counter[int] = Counter()  # Of workers that were catching up, by the load.

    async def join(self, worker: WorkerHandle) -> None:
        """Bring a new worker to the present state. Raises `ChannelClosed` if it dies."""
        await self._catch_up(worker)
        self.workers = sorted([*self.workers, worker], key=lambda each: each.index)
        self._has_joined.set()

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
        await on_all(each.load(load) for each in self.workers if load.id not in each.load_ids)
        return load

    async def publish(self) -> None:
        await on_all(map(self._catch_up, self.workers))

    async def least_busy(self) -> WorkerHandle:
        """It waits for a worker if there is none."""
        while not (living := [each for each in self.workers if not each.channel.is_closed]):
            self._has_joined.clear()
            await self._has_joined.wait()
        return min(living, key=lambda each: each.loads_under_way)

    async def _catch_up(self, worker: WorkerHandle) -> None:
        """The state may change at every wait, so go on until nothing is left to do."""
        async with worker.catching_up:
            while True:
                missing = (
                    each for each in self.repository.serving() if each.id not in worker.load_ids
                )
                if (load := next(missing, None)) is not None:
                    await self._restore(worker, load)
                elif not worker.follows(snapshot := self._snapshot()):
                    await worker.apply(snapshot)
                else:
                    return

    async def _restore(self, worker: WorkerHandle, load: Load) -> None:
        try:
            await worker.load(load)
        except ChannelClosed:
            self._deaths[load.id] += 1
            if self._deaths[load.id] > 1:
                self.repository.give_up(load, await _death_of(worker))
            raise
        except Error as error:
            self.repository.give_up(load, str(error))

    def _snapshot(self) -> Snapshot:
        processes = replace(self.processes, workers=tuple(w.process.pid for w in self.workers))
        failed = dict(self.failed_devices)
        return replace(self.repository.snapshot(), processes=processes, failed_devices=failed)


async def on_all(calls: Iterable[Awaitable[object]]) -> None:
    """Waits for all, and then raises the first error. A worker's death is none."""
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException) and not isinstance(outcome, ChannelClosed):
            raise outcome


async def _death_of(worker: WorkerHandle) -> str:
    return f"a worker died twice while loading it ({await asyncio.shield(worker.death)})."
