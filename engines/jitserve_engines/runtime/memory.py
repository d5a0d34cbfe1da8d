"""The process's own memory."""

import contextlib
import ctypes
import functools
import gc
import mmap
from pathlib import Path

_WORTH_A_COLLECTION = 1 << 20  # One takes tens of milliseconds.


class ScratchMeter:
    """Estimates an engine's working memory, which back ends do not report.

    It adds up how much the process grew during each run whose inputs were the largest so far.
    """

    def __init__(self) -> None:
        self.bytes = 0
        self._largest = -1

    def start(self, input_bytes: int) -> int | None:
        if input_bytes <= self._largest:
            return None
        self._largest = input_bytes
        return private_bytes()

    def stop(self, before: int | None) -> None:
        if before is not None:
            self.bytes += max(0, private_bytes() - before)

    def reset(self) -> None:
        self.bytes, self._largest = 0, -1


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
        _c_library().mallopt(trim_threshold, 8 << 20)


def release_graphs(weight_bytes: int) -> None:
    """Free the dropped ONNX graphs whose reference cycles still hold this many bytes."""
    if weight_bytes >= _WORTH_A_COLLECTION:
        gc.collect()
    release_heap()


def private_bytes() -> int:
    """Resident memory that no file backs, or 0 where the system does not say."""
    try:
        resident, shared = Path("/proc/self/statm").read_bytes().split()[1:3]
    except OSError:
        return 0
    return (int(resident) - int(shared)) * mmap.PAGESIZE


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)
