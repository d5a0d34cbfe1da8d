"""Keeps a server's processes from ever waiting for whoever reads their output.

Native code writes to descriptors 1 and 2 as well, so it is these that are replaced, before any
other process inherits them.
"""

import atexit
import contextlib
import os
import select
import stat
import sys
import termios
import threading
import tty
from collections.abc import Iterator, Sequence
from queue import SimpleQueue

_MOST_WAITING_BYTES = 256 << 10
_READ_BYTES = 64 << 10
_LAST_LINES_SECONDS = 1.0


class Relay:
    """Takes all that is written to `descriptors`, which lead to one place, and passes it on.

    While too much waits to be passed on, further lines are dropped.
    """

    def __init__(self, descriptors: Sequence[int]) -> None:
        self._descriptors = descriptors
        self._target = os.dup(descriptors[0])
        self._source, entry = _terminal_like(self._target) if os.isatty(self._target) else os.pipe()
        self._redirect(entry)
        self._waiting: SimpleQueue[bytes] = SimpleQueue()
        # Each of these has one thread that changes it.
        self._taken_bytes = self._done_bytes = self._surplus_lines = self._refused_lines = 0
        self._writer = threading.Thread(target=self._write, name="jitserve-log", daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, name="jitserve-log", daemon=True).start()

    @property
    def dropped_lines(self) -> int:
        return self._surplus_lines + self._refused_lines

    def close(self) -> None:
        """Waits a little for the last lines to be passed on."""
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        self._redirect(os.open(os.devnull, os.O_WRONLY))
        for _ in range(20):  # A pause of this process then uses up only one of these waits.
            self._writer.join(_LAST_LINES_SECONDS / 20)

    def _redirect(self, entry: int) -> None:
        for descriptor in self._descriptors:
            os.dup2(entry, descriptor)
        os.close(entry)

    def _read(self) -> None:
        for lines in _whole_lines(self._source):
            if self._taken_bytes - self._done_bytes < _MOST_WAITING_BYTES:
                self._taken_bytes += len(lines)
                self._waiting.put(lines)
            else:
                self._surplus_lines += lines.count(b"\n")
        self._waiting.put(b"")

    def _write(self) -> None:
        while rest := (lines := self._waiting.get()):
            while rest:
                try:
                    rest = rest[os.write(self._target, rest) :]
                except BlockingIOError:  # Its owner has made it non-blocking.
                    select.select([], [self._target], [])
                except OSError:  # Its reader has gone.
                    self._refused_lines += rest.count(b"\n")
                    break
            self._done_bytes += len(lines)


def relay_output() -> list[Relay]:
    """Until this process exits. Output and errors that go to one place keep their order."""
    places: dict[tuple[int, int], list[int]] = {}
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):  # It is closed.
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):  # A file waits for no reader.
                places.setdefault((status.st_dev, status.st_ino), []).append(descriptor)
    relays = list(map(Relay, places.values()))
    for relay in relays:
        atexit.register(relay.close)
    return relays


def _terminal_like(terminal: int) -> tuple[int, int]:
    """Two ends as of a pipe, so that programs still see a terminal, and its width."""
    source, entry = os.openpty()
    tty.setraw(entry)
    termios.tcsetwinsize(entry, termios.tcgetwinsize(terminal))
    return source, entry


def _whole_lines(source: int) -> Iterator[bytes]:
    """Several at a time. A very long one comes in pieces."""
    rest = b""
    with contextlib.suppress(OSError):  # That is how a terminal ends.
        while data := os.read(source, _READ_BYTES):
            rest += data
            if end := len(rest) if len(rest) > 2 * _READ_BYTES else rest.rfind(b"\n") + 1:
                yield rest[:end]
                rest = rest[end:]
    if rest:
        yield rest
