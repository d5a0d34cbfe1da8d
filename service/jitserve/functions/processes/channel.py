"""The worker's end of the channel to a Python process. It never waits for the other end."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import IO, Any, cast

from jitserve.functions.processes.arena import ArenaReader, ArenaWriter
from jitserve.functions.processes.messages import Kind, Message, Packed, Parser
from jitserve_engines.runtime import ledger

_STEP_BYTES = 1 << 20  # What is copied in one step of the event loop.


class Channel(asyncio.Protocol):
    def __init__(
        self, incoming: IO[bytes], outgoing: IO[bytes], take: Callable[[Message], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self._parser = Parser(ArenaReader(incoming))
        self._arena = ArenaWriter(outgoing)
        self._take = take
        self._transport: asyncio.Transport | None = None
        self._steps: deque[tuple[int, Callable[[], None]]] = deque()
        """What is left to do for the messages that were sent, in order, with its bytes."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        for message in self._parser.feed(data):
            self._take(message)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set_result(None)

    def send(self, kind: Kind, call: int = 0, value: Any = None, question: int = 0) -> None:
        """Raises if there is no memory for its arrays, which are copied in later steps."""
        packed = Packed.of(value)
        if not packed.large and not self._steps:
            self._write(packed.frame(kind, call, question, ()))
            return
        was_idle = not self._steps
        sizes = [each.nbytes for each in packed.large]
        with contextlib.ExitStack() as until_copied:
            if sum(sizes) > _STEP_BYTES:
                what = "passing the arrays to a Python function"
                until_copied.enter_context(ledger.reserve(sum(sizes), what, wait=False))
            blocks = self._arena.reserve(sizes)
            release = until_copied.pop_all().close
        for block, data in zip(blocks, packed.large, strict=True):
            for offset in range(0, block.size, _STEP_BYTES):
                piece = data[offset : offset + _STEP_BYTES]
                self._steps.append((len(piece), partial(self._arena.fill, block, offset, piece)))
        frame = packed.frame(kind, call, question, blocks)
        self._steps += [(0, release), (0, partial(self._write, frame))]
        if was_idle:
            self._go_on()

    def trim(self) -> None:
        self._arena.trim()

    def close(self) -> None:
        if self._transport is not None:
            self._transport.abort()

    def _write(self, frame: bytes) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(frame)

    def _go_on(self) -> None:
        steps, copied = self._steps, 0
        while steps and copied + steps[0][0] <= _STEP_BYTES:
            nbytes, step = steps.popleft()
            step()
            copied += nbytes
        if steps:
            self._loop.call_soon(self._go_on)
