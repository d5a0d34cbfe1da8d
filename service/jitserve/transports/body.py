"""A request's body while it arrives."""

import contextlib
import mmap

import numpy as np

from jitserve.wire.datatypes import Buffer

_SET_ASIDE_FROM = 128 << 10
_MAPPED_FROM = 4 << 20
_HUGE_PAGE = 2 << 20
_ALIGNMENT = 64


class Body:
    """A large one of known size is gathered in place, because copies would cost as much as its run.

    Its memory is not taken until it is written to, so announcing a size costs nothing.
    """

    def __init__(self, announced: int, aligned_at: int) -> None:
        self.size = 0
        self._grown = bytearray()
        self._space = _set_aside(announced, aligned_at) if announced > _SET_ASIDE_FROM else None

    def add(self, chunk: bytes) -> None:
        if self._space is None:
            self._grown += chunk
        else:
            self._space[self.size : self.size + len(chunk)] = chunk
        self.size += len(chunk)

    def room(self) -> memoryview | None:
        """Where the rest can be received directly. Then add what arrived to `size`."""
        return None if self._space is None else self._space[self.size :]

    def contents(self) -> Buffer:
        if self._space is not None:
            return self._space[: self.size]
        return bytes(self._grown) if self.size <= _SET_ASIDE_FROM else self._grown


def _set_aside(size: int, aligned_at: int) -> memoryview:
    """Binary tensors that start or end at `aligned_at` need no copy to be used."""
    padded = size + _ALIGNMENT
    if padded < _MAPPED_FROM:
        memory = np.empty(padded, np.uint8)
    else:  # numpy would ask for huge pages, of which one byte takes 2 MiB.
        try:
            pages = mmap.mmap(-1, padded, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError from error
        with contextlib.suppress(AttributeError, OSError):  # They are only quicker to take.
            pages.madvise(mmap.MADV_HUGEPAGE, _HUGE_PAGE)  # Once the caller has sent as much.
        memory = np.frombuffer(pages, np.uint8)
    start = -(memory.ctypes.data + aligned_at) % _ALIGNMENT
    return memory[start : start + size].data
