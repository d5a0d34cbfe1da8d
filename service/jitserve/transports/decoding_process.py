"""Processes that decode large bodies of JSON or protobuf.

Parsing holds the interpreter, so in the server's own process it would stall every other request
and could use only one core. Such a process has no state: it can end or be killed at any time.
"""

import contextlib
import functools
import io
import logging
import mmap
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jitserve.system.shared_files import shared_file
from jitserve.wire.datatypes import Buffer
from jitserve_engines.errors import TooLargeError
from jitserve_engines.runtime import ledger

log = logging.getLogger(__name__)

T = TypeVar("T")

_PROCESS_BYTES = 32 << 20
_SOCKET_BUFFER = 4 << 20
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would otherwise hand each body's buffers back, and fault them in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class ProcessLost(Exception):
    """The process ended before it answered."""


class DecodingProcess:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._bodies = shared_file()  # So a body takes one copy and not two.
        self._mapping = np.empty(0, np.uint8)
        self._socket, theirs = socket.socketpair()
        with theirs:
            for end in (self._socket, theirs):
                with contextlib.suppress(OSError):  # Linux caps the size, but macOS refuses it.
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self._bodies.fileno())],
                pass_fds=[self._bodies.fileno()],
                stdin=theirs.fileno(),
                env={**_ENVIRONMENT, **os.environ},
                process_group=0,  # Ctrl-C is for the server, which still has to drain.
            )

    def decode(self, decoder: Callable[[Buffer], T], body: Buffer) -> T:
        """`decoder` and its result are pickled. Raises what it raises, or `ProcessLost`."""
        try:
            self._share(body)
            _send(self._socket, (decoder, len(body)))
            result: T | Exception = _receive(self._socket)
        except (OSError, EOFError) as error:
            raise ProcessLost from error
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._socket.close()
        self._process.kill()
        self._process.wait()
        self._bodies.close()

    def _share(self, body: Buffer) -> None:
        if len(body) > len(self._mapping):
            self._bodies.truncate(len(body) + len(body) // 8)  # The next is often a little longer.
            self._mapping = np.frombuffer(mmap.mmap(self._bodies.fileno(), 0), np.uint8)
        self._mapping[: len(body)] = np.frombuffer(body, np.uint8)


class DecodingProcesses:
    """As many as there are threads that decode at once. Thread-safe."""

    def __init__(self) -> None:
        self._idle: list[DecodingProcess] = []

    def decode(self, decoder: Callable[[Buffer], T], body: Buffer, peak_bytes: int) -> T:
        """Raises `ShortageError` unless `peak_bytes` are free."""
        nbytes = peak_bytes + (0 if self._idle else _PROCESS_BYTES)
        with ledger.reserve(nbytes, "decoding the body", wait=False):
            return self._decode(decoder, body)

    def _decode(self, decoder: Callable[[Buffer], T], body: Buffer) -> T:
        while True:
            idle = self._take_idle()
            try:
                process = idle or DecodingProcess()
            except OSError as error:
                log.warning("cannot start a process to decode a large body: %s", error)
                return decoder(body)
            try:
                return self._decode_in(process, decoder, body)
            except ProcessLost:
                if idle is None:  # An idle one may have died before this body came.
                    raise TooLargeError("decoding the body ran out of memory.") from None

    def close_idle(self) -> None:
        while (process := self._take_idle()) is not None:
            process.close()

    def _take_idle(self) -> DecodingProcess | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _decode_in(
        self, process: DecodingProcess, decoder: Callable[[Buffer], T], body: Buffer
    ) -> T:
        try:
            decoded = process.decode(decoder, body)
        except (ProcessLost, MemoryError):  # After the latter, half a message may be unread.
            process.close()
            raise
        except Exception:
            self._idle.append(process)
            raise
        self._idle.append(process)
        return decoded


def _send(connection: socket.socket, message: Any) -> None:
    """Arrays travel beside the pickle, so that it does not copy them."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [memoryview(pickle.dumps(message, 5, buffer_callback=buffers.append))]
    parts += [buffer.raw() for buffer in buffers]
    sizes = np.array([len(parts), *map(len, parts)], np.int64)
    connection.sendall(sizes.tobytes() + parts[0])
    for part in parts[1:]:
        connection.sendall(part)


def _receive(connection: socket.socket) -> Any:
    count = _read(connection, 8).cast("q")[0]
    message, *buffers = [_read(connection, n) for n in _read(connection, 8 * count).cast("q")]
    return pickle.load(_InFrames(message), buffers=buffers)  # Only ever from our own other half.


class _InFrames:
    """Unpickling holds the interpreter except in here, and a Python function's values are many."""

    def __init__(self, message: memoryview) -> None:
        self._file = io.BytesIO(message)

    def read(self, size: int) -> bytes:
        return self._file.read(size)

    def readline(self) -> bytes:
        return self._file.readline()


def _read(connection: socket.socket, size: int) -> memoryview:
    whole = rest = np.empty(size, np.uint8).data
    while rest:
        if not (received := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[received:]
    return whole


@functools.lru_cache(maxsize=1)
def _mapped(descriptor: int, size: int) -> memoryview:
    return memoryview(mmap.mmap(descriptor, size))


def _answer(connection: socket.socket, bodies: int) -> None:
    decoder, size = _receive(connection)
    try:
        result = decoder(_mapped(bodies, os.fstat(bodies).st_size)[:size])
    except Exception as error:
        result = error
    _send(connection, result)


def _serve() -> None:
    with socket.socket(fileno=sys.stdin.fileno()) as connection:
        try:
            while True:
                _answer(connection, int(sys.argv[1]))
        except (OSError, EOFError):
            return  # The server has gone.


if __name__ == "__main__":
    _serve()
