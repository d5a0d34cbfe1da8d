"""Users' functions, as a loader sees them."""

import asyncio

from jitserve.functions.invocation import Invocation
from jitserve.functions.processes.job import Job, Profile
from jitserve.functions.processes.messages import Declared, Setup
from jitserve.functions.processes.pool import ProcessPool
from jitserve.functions.runner import Done
from jitserve.scheduling.shared import Peers
from jitserve.scheduling.statistics import RESTART_CAUSES, Counter


class UserCode:
    """One version's `functions.py`. Its methods block, so use it off `loop`."""

    def __init__(
        self, setup: Setup, most: int, restarts: Counter, loop: asyncio.AbstractEventLoop
    ) -> None:
        """Imports it, in the first of at `most` so many processes. Raises `LoadError`."""
        pool = self._pool = ProcessPool(setup, most, restarts, loop)
        self._loop = loop
        asyncio.run_coroutine_threadsafe(pool.open(), loop).result()
        self.sources, self.private_bytes = pool.imported.sources, pool.imported.private_bytes
        self.bodies = {n: ProcessBody(each, pool) for n, each in pool.imported.functions.items()}

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._pool.close(), self._loop).result()


class ProcessBody:
    """Runs a function in the processes of its version."""

    def __init__(self, declared: Declared, pool: ProcessPool) -> None:
        self.signature, self.is_async = declared
        self.package: str | None = pool.package
        self._profile = Profile(self.is_async)
        self._pool = pool

    def start(self, invocation: Invocation, done: Done) -> None:
        self._pool.place(Job(invocation, self._profile, done))

    def close(self) -> None:
        """The processes belong to the version."""


async def declared_in(setup: Setup) -> list[Declared]:
    """Import the code only to see its functions. Raises `LoadError`."""
    pool = ProcessPool(
        setup, 1, Counter(RESTART_CAUSES, Peers().table()), asyncio.get_running_loop()
    )
    await pool.open()
    await pool.close()
    return list(pool.imported.functions.values())
