"""Follows files with inotify, which needs only the right to read them and sees every container."""

import contextlib
import ctypes
import functools
import os
import struct
import threading
from collections.abc import Iterator
from pathlib import Path

_MODIFY, _CLOSE_WRITE, _OVERFLOW, _IGNORED = 0x2, 0x8, 0x4000, 0x8000  # From inotify.h.
_EVENT = struct.Struct("iIII")  # A watch on a file gives no name after it.


class WriteEvents:
    """Thread-safe. It knows only what happened to a file after the first question about it."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(None)
        self._descriptor = -1
        with contextlib.suppress(AttributeError):  # Only Linux has it.
            self._descriptor = self._library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._written: set[int] = set()
        self._lock = threading.Lock()

    def is_unclosed(self, path: Path, status: os.stat_result) -> bool:
        """Whether no writer has closed it since its last write."""
        if self._descriptor < 0:
            return False
        with self._lock:
            kinds = _MODIFY | _CLOSE_WRITE
            watch = self._library.inotify_add_watch(self._descriptor, bytes(path), kinds)
            self._catch_up()
            # Setting its time, as rsync does after it has closed it, is reported as a write too.
            return watch in self._written and status.st_mtime_ns == status.st_ctime_ns

    def _catch_up(self) -> None:
        for watch, kind, *_ in self._events():
            if kind & _OVERFLOW:
                self._written.clear()
            elif kind & (_CLOSE_WRITE | _IGNORED):
                self._written.discard(watch)
            else:
                self._written.add(watch)

    def _events(self) -> Iterator[tuple[int, ...]]:
        with contextlib.suppress(BlockingIOError):
            while True:
                yield from _EVENT.iter_unpack(os.read(self._descriptor, 1024 * _EVENT.size))


write_events = functools.cache(WriteEvents)
"""The process has one, since its watches must outlast a scan."""
