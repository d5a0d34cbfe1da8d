"""What a worker asks of each transport."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from jitserve.core.dispatcher import Dispatcher


class Transport(Protocol):
    def __init__(self, dispatcher: Dispatcher, cores: int) -> None:
        """`cores` is this worker's share, for threads that decode and encode."""

    async def start(self) -> None: ...

    def connection(self, on_close: Callable[[], None]) -> asyncio.Protocol:
        """Serves one accepted connection, and calls `on_close` once it is lost."""

    def ask_to_reconnect(self, count: int) -> None:
        """Have up to so many clients connect again soon, without failing a call."""

    async def drain(self) -> None:
        """No connection will come any more. Returns when all are answered and closed."""

    def close(self) -> None: ...
