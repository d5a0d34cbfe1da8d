"""The worker's end of a socket to a Python process. It never waits for the other end."""

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from jitserve.functions.processes.arena import ArenaReader, ArenaWriter
from jitserve.functions.processes.messages import READ_BYTES, Kind, Message, Packed, Parser
from jitserve_engines.runtime import ledger

_STEP_BYTES = 1 << 20  # What is copied in one step of the event loop.


class Channel:
    def __init__(
        self,
        stream: socket.socket,
        incoming: ArenaReader,
        outgoing: ArenaWriter,
        take: "Callable[[Message, Channel], None]",
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._stream = stream
        self._parser = Parser(incoming)
        self._arena = outgoing
        self._take = take
        self._steps: deque[tuple[int, Callable[[], None]]] = deque()
        """What is left to do for the messages that were sent, in order, with its bytes."""
        self._unsent = bytearray()
        self._is_open = True
        stream.setblocking(False)
        self._loop.add_reader(stream.fileno(), self._read)

    def send(self, kind: Kind, call: int = 0, value: Any = None, question: int = 0) -> None:
        """Raises if there is no memory for its arrays, which are copied in later steps."""
        if not self._is_open:
            return
        packed = Packed.of(value)
        if not packed.large and not self._steps:
            self._write(packed.frame(kind, call, question, ()))
            return
        was_idle, sizes = not self._steps, [each.nbytes for each in packed.large]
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

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_WR)

    def drain(self) -> None:
        """Take what a process that has ended had still sent, and close."""
        while self._is_open and self._read():
            pass
        self._close()

    def _read(self) -> bool:
        try:
            data = self._stream.recv(READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._close()
        for message in self._parser.feed(data):
            self._take(message, self)
        return bool(data)

    def _write(self, frame: bytes) -> None:
        was_waiting = bool(self._unsent)
        self._unsent += frame
        if self._is_open and not was_waiting:
            self._flush()
            if self._unsent:
                self._loop.add_writer(self._stream.fileno(), self._write_rest)

    def _write_rest(self) -> None:
        self._flush()
        if not self._unsent:
            self._loop.remove_writer(self._stream.fileno())

    def _flush(self) -> None:
        try:
            del self._unsent[: self._stream.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # The process has ended.
            self._unsent.clear()

    def _go_on(self) -> None:
        steps, copied = self._steps, 0
        while steps and copied + steps[0][0] <= _STEP_BYTES:
            nbytes, step = steps.popleft()
            step()
            copied += nbytes
        if steps:
            self._loop.call_soon(self._go_on)

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._loop.remove_reader(self._stream.fileno())
            self._loop.remove_writer(self._stream.fileno())
            self._stream.close()
