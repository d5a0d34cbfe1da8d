"""Sends short replies together: those of one batch, and refusals, which come in floods.

Each write wakes a client or a proxy, which may take this core and leave its caches cold for the
next request.
"""

import asyncio
from collections.abc import Callable


class Outbox:
    def __init__(self) -> None:
        self.held: list[tuple[asyncio.Transport, bytes, Callable[[], None]]] = []

    def add(self, transport: asyncio.Transport, reply: bytes, on_sent: Callable[[], None]) -> None:
        """It goes after this turn of the loop at the latest."""
        if not self.held:
            asyncio.get_running_loop().call_soon(self.send)
        self.held.append((transport, reply, on_sent))

    def send(self) -> None:
        held, self.held = self.held, []
        for transport, reply, _ in held:
            if not transport.is_closing():
                transport.write(reply)
        for _, _, on_sent in held:
            on_sent()
