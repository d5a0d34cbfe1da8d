"""The process's own memory."""

import contextlib
import ctypes
import functools
import gc
import math
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

if sys.platform != "win32":
    import resource

_WORTH_A_COLLECTION = 1 << 20  # One takes tens of milliseconds.
_WORTH_SETTLING = 256 << 10
_Text = ctypes.c_char * 256
_LENGTH, _START = ctypes.c_size_t(255), ctypes.c_int64(0)


class ScratchMeter:
    """The working memory that runs have left in one place, such as an arena. Thread-safe.

    Back ends do not say how much of theirs is resident. So it adds up what the process takes from
    the system during their runs. Other threads take some too, but the back end knows a bound.
    """

    def __init__(self, bound: float | None = None) -> None:
        """Give the `bound` of now if it is exactly what the back end has allocated."""
        self.bytes = 0
        self._allocated = bound
        self._grown = self._mapped = 0  # Since it last settled, like the seconds.
        self._seconds = math.inf  # A first run takes the most, so it always settles.

    def start(self) -> "_Reading":
        return _own_pages(os.getpid()).read(), _faulted_bytes(), monotonic()

    def stop(self, started: "_Reading", bound: Callable[[], float], seconds: float = 0) -> None:
        """`bound` may be slow. It is asked only after some growth, or so many `seconds` of runs."""
        before, faulted_before, started_at = started
        self._seconds += monotonic() - started_at
        if faulted := _faulted_bytes() - faulted_before:
            after = _own_pages(os.getpid()).read()
            # What another thread frees hides growth from the first, and huge pages from the second.
            self._grown += max(after.private - before.private, faulted)
            self._mapped += after.data - before.data
        if self._grown >= _WORTH_SETTLING or self._seconds >= seconds:
            self.settle(bound())

    def settle(self, bound: float) -> None:
        unseen: float = 0
        if self._allocated is not None:
            # What was allocated without a new mapping is old heap, which may be resident already.
            unseen = max(0, bound - self._allocated - self._mapped)
            self._allocated = bound
        self.bytes = int(min(bound, self.bytes + self._grown + unseen))
        self._grown = self._mapped = self._seconds = 0


def release_heap() -> None:
    """Give freed memory back to the system, which glibc does not do by itself."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # Another C library.
        _c_library().malloc_trim(0)


def limit_idle_heap() -> None:
    """For a server. After one large block, glibc would let each thread keep up to 64 MiB of freed
    memory, which `release_heap` does not reach."""
    trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
    with contextlib.suppress(AttributeError, OSError, TypeError):
        _c_library().mallopt(mmap_threshold, 4 << 20)
        _c_library().mallopt(trim_threshold, 16 << 20)


def release_graphs(weight_bytes: int) -> None:
    """Free the dropped ONNX graphs whose reference cycles still hold this many bytes."""
    if weight_bytes >= _WORTH_A_COLLECTION:
        gc.collect()
    release_heap()


def private_bytes() -> int:
    """Resident memory that no file backs, or 0 where the system does not say."""
    return _own_pages(os.getpid()).read().private


class PageCounts(NamedTuple):
    """In bytes."""

    private: int
    shared: int
    """Resident pages of files and shared memory, once for each mapping."""
    data: int
    """What `RLIMIT_DATA` applies to, resident or not."""


_Reading = tuple[PageCounts, int, float]


class Pages:
    """A process's page counts. They are 0 once it has ended, or where the system does not say.

    Reading takes microseconds and keeps the interpreter, which a busy thread is slow to give back.
    """

    def __init__(self, pid: int) -> None:
        self._descriptor = -1
        with contextlib.suppress(OSError):
            self._descriptor = os.open(f"/proc/{pid}/statm", os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor).atexit = False

    def read(self) -> PageCounts:
        text = _Text()
        if self._descriptor < 0 or _c_calls().pread(self._descriptor, text, _LENGTH, _START) <= 0:
            return PageCounts(0, 0, 0)
        _, resident, shared, _, _, data, _ = text.value.split()
        page, in_files = mmap.PAGESIZE, int(shared)
        return PageCounts((int(resident) - in_files) * page, in_files * page, int(data) * page)


def _faulted_bytes() -> int:
    if sys.platform == "win32":
        return 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt * mmap.PAGESIZE


_own_pages = functools.cache(Pages)


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@functools.cache
def _c_calls() -> ctypes.PyDLL:
    """The same, for calls that keep the interpreter."""
    return ctypes.PyDLL(None)
