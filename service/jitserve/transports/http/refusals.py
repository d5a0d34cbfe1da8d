"""Sends a turn's refusals together.

They come in floods. Each write wakes a client or a proxy, which may take this core and leave its
caches cold for reading the next request.
"""

import asyncio
from collections.abc import Callable


class Refusals:
    def __init__(self) -> None:
        self._held: list[tuple[asyncio.Transport, bytes, Callable[[], None]]] = []

    def add(self, transport: asyncio.Transport, reply: bytes, on_sent: Callable[[], None]) -> None:
        if not self._held:
            asyncio.get_running_loop().call_soon(self._send)
        self._held.append((transport, reply, on_sent))

    def _send(self) -> None:
        held, self._held = self._held, []
        for transport, reply, _ in held:
            if not transport.is_closing():
                transport.write(reply)
        for _, _, on_sent in held:
            on_sent()
