"""Calls between the supervisor and one worker, in both directions."""

import asyncio
import inspect
import io
import itertools
import logging
import os
import pickle
import socket
import struct
from typing import Any

from jitserve.system.background import start_task
from jitserve_engines.errors import Error, UnavailableError

log = logging.getLogger(__name__)

_LENGTH = struct.Struct("<Q")
_CALL, _RESULT, _ERROR = range(3)


class ChannelClosed(UnavailableError):
    """The other process ended before it answered."""


class Channel:
    """Runs the methods of `receiver` that the other side calls. Plain ones run in order.

    Arguments and results are pickled, which is safe between our own processes. An open file or a
    socket among them arrives as a descriptor of the same.
    """

    def __init__(
        self, messages: socket.socket, descriptors: socket.socket, receiver: object
    ) -> None:
        self._messages = messages
        self._descriptors = descriptors
        self._receiver = receiver
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._unsent: list[bytes] = []
        self.is_closed = False

    async def serve(self) -> None:
        """Returns when the other side has ended."""
        reader, self._writer = await asyncio.open_connection(sock=self._messages)
        self._writer.writelines(self._unsent)
        try:
            while True:
                (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
                self._take(await reader.readexactly(length))
        except (OSError, EOFError):
            pass
        finally:
            self.close()

    async def call(self, method: str, *arguments: Any) -> Any:
        """Raises the method's `Error`, or `ChannelClosed`. Cancelling leaves the method running."""
        number = next(self._numbers)
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(_CALL, number, (method, arguments))
            if self.is_closed:
                raise _closed()
            return await answer
        finally:
            del self._answers[number]

    def notify(self, method: str, *arguments: Any) -> None:
        """Call it without waiting, and without learning how it went."""
        self._send(_CALL, None, (method, arguments))

    def close(self) -> None:
        self.is_closed = True
        self._descriptors.close()
        (self._writer or self._messages).close()
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(_closed())

    def _send(self, kind: int, number: int | None, contents: Any) -> None:
        if self.is_closed:
            return
        message = io.BytesIO()
        try:
            _Pickler(message, self._descriptors).dump((kind, number, contents))
        except ConnectionError:
            self.close()
            return
        data = _LENGTH.pack(message.tell()) + message.getvalue()
        if self._writer is None:
            self._unsent.append(data)
        elif not self._writer.is_closing():
            self._writer.write(data)

    def _take(self, message: bytes) -> None:
        unpickler = _Unpickler(message, self._descriptors)
        kind, number, contents = unpickler.load()
        if unpickler.lacks_descriptors:
            error = UnavailableError("a process of the server has too many open files.")
            if kind == _CALL:
                self._send(_ERROR, number, error)
                return
            kind, contents = _ERROR, error
        if kind == _CALL:
            # Tasks start in the order in which they are made.
            start_task(self._answer(number, *contents))
        elif number is not None and (answer := self._answers.get(number)) and not answer.done():
            (answer.set_result if kind == _RESULT else answer.set_exception)(contents)

    async def _answer(self, number: int | None, method: str, arguments: tuple[Any, ...]) -> None:
        kind = _RESULT
        try:
            result = getattr(self._receiver, method)(*arguments)
            result = await result if inspect.isawaitable(result) else result
        except Error as error:
            kind, result = _ERROR, error
        except Exception as error:
            log.exception("'%s' failed unexpectedly", method)
            kind, result = _ERROR, Error(f"unexpected {error!r}")
        if number is not None:
            self._send(kind, number, result)


class _Pickler(pickle.Pickler):
    """Descriptors go ahead on a socket of their own, since a stream's reader would drop them."""

    def __init__(self, message: io.BytesIO, descriptors: socket.socket) -> None:
        super().__init__(message)
        self._descriptors = descriptors

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, io.IOBase | socket.socket):
            return None
        socket.send_fds(self._descriptors, [b"\0"], [value.fileno()])
        return "socket" if isinstance(value, socket.socket) else "file"


class _Unpickler(pickle.Unpickler):
    def __init__(self, message: bytes, descriptors: socket.socket) -> None:
        super().__init__(io.BytesIO(message))
        self.lacks_descriptors = False
        self._descriptors = descriptors

    def persistent_load(self, kind: str) -> socket.socket | io.FileIO | None:
        marker, received, _, _ = socket.recv_fds(self._descriptors, 1, 1)
        if not marker:
            raise EOFError
        if not received:  # Go on, so that the next message finds its own descriptors.
            self.lacks_descriptors = True
            return None
        os.set_inheritable(received[0], False)
        return socket.socket(fileno=received[0]) if kind == "socket" else io.FileIO(received[0])


def _closed() -> ChannelClosed:
    return ChannelClosed("a process of the server has ended. Try again shortly.")
