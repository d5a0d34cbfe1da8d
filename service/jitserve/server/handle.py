"""One worker, as the supervisor sees it."""

import asyncio
from dataclasses import replace

from jitserve.core.snapshot import Snapshot
from jitserve.repository.loads import Load
from jitserve.server.channel import Channel
from jitserve.server.process import WorkerProcess

_RESTORES_AT_ONCE = 8


class WorkerHandle:
    """Its calls raise `ChannelClosed` once the worker has died."""

    def __init__(self, index: int, process: WorkerProcess, receiver: object) -> None:
        """`receiver` takes the worker's own calls."""
        self.index = index
        self.process = process
        self.channel = Channel(process.messages, process.descriptors, receiver)
        self.death: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Gets the name of its signal, or its exit code."""
        self.load_ids: set[int] = set()
        self.loads_under_way = 0
        self.restores: list[asyncio.Task[None]] = []
        self.restoring = asyncio.Semaphore(_RESTORES_AT_ONCE)
        self.applying = asyncio.Lock()
        self._snapshot: Snapshot | None = None
        self._serving = asyncio.create_task(self.channel.serve())
        self._serving.add_done_callback(lambda _: process.kill())  # It is of no use without one.

    async def load(self, load: Load) -> Load:
        """Returns it with its result."""
        self.loads_under_way += 1
        try:
            result = await self.channel.call("load", load)
        finally:
            self.loads_under_way -= 1
        self.load_ids.add(load.id)
        return replace(load, result=load.result or result)

    def follows(self, snapshot: Snapshot) -> bool:
        return snapshot == self._snapshot and self.load_ids <= snapshot.load_ids

    async def apply(self, snapshot: Snapshot) -> None:
        self.load_ids &= snapshot.load_ids
        await self.channel.call("apply", snapshot)
        self._snapshot = snapshot
