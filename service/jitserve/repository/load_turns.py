"""Bounds the memory and the cores that loads take together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from jitserve.repository.loads import Load

_AT_ONCE = 4


class LoadTurns:
    """A version that is compiled already never waits for one that is not, which may take long."""

    def __init__(self) -> None:
        self._compiling = asyncio.Lock(), asyncio.Semaphore(_AT_ONCE)
        self._mapping = asyncio.Lock(), asyncio.Semaphore(_AT_ONCE)

    @contextlib.asynccontextmanager
    async def take(self, load: Load) -> AsyncIterator[None]:
        large, any_size = self._mapping if load.result else self._compiling
        async with large if load.is_large else contextlib.nullcontext(), any_size:
            yield
