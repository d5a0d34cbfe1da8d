"""Shared memory through which one process gives large buffers to another.

The writer copies a buffer into a block, and the reader uses it in place. A block's first byte says
that it is in use. The reader clears that when the last array over the block has gone. The writer
then uses the same pages again, since fresh ones cost several times as much as the copy.
"""

import mmap
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

_HEAD = 64  # Keeps the contents aligned.
_ENDLESS = 1 << 62


class Block(NamedTuple):
    start: int
    size: int
    """Of its contents."""

    @property
    def end(self) -> int:
        return self.start + -(-(_HEAD + self.size) // mmap.PAGESIZE) * mmap.PAGESIZE


class ArenaWriter:
    """Thread-safe, as is the reader."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._blocks: list[Block] = []  # In order.
        self._reach = 0  # How far blocks have reached since the last trim.
        self._grow(mmap.PAGESIZE)

    def reserve(self, sizes: Sequence[int]) -> list[Block]:
        with self._lock:
            gaps, blocks = self._gaps(), []
            start, end = next(gaps)
            for size in sizes:
                while (block := Block(start, size)).end > end:
                    start, end = next(gaps)
                blocks.append(block)
                start = block.end
            if start > len(self._memory):
                self._grow(2 * start)  # Only pages that are used take memory.
            for block in blocks:
                self._memory[block.start] = 1
            self._blocks = sorted(self._blocks + blocks)
            self._reach = max(self._reach, start)
            return blocks

    def fill(self, block: Block, offset: int, data: memoryview) -> None:
        target = np.frombuffer(self._memory, np.uint8, len(data), block.start + _HEAD + offset)
        target[:] = np.frombuffer(data, np.uint8)  # Unlike a memoryview, it lets other threads run.

    def trim(self) -> None:
        """Give the system back the free pages that were not needed since the last time."""
        with self._lock:
            for start, end in self._gaps():
                start, end = max(start, self._reach), min(end, len(self._memory))
                if start < end and hasattr(mmap, "MADV_REMOVE"):
                    self._memory.madvise(mmap.MADV_REMOVE, start, end - start)
            self._reach = 0

    def _gaps(self) -> Iterator[tuple[int, int]]:
        self._blocks = [block for block in self._blocks if self._memory[block.start]]
        starts = [0, *(block.end for block in self._blocks)]
        return zip(starts, [*(block.start for block in self._blocks), _ENDLESS], strict=True)

    def _grow(self, size: int) -> None:
        os.ftruncate(self._file.fileno(), size)
        self._memory = mmap.mmap(self._file.fileno(), size)


class ArenaReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._memory: mmap.mmap | None = None

    def take(self, block: Block) -> memoryview:
        """Its contents, for as long as anything refers to them, even if the writer dies."""
        if (memory := self._memory) is None or block.end > len(memory):
            memory = self._memory = mmap.mmap(self._file.fileno(), 0)
        contents = np.frombuffer(memory, np.uint8, block.size, block.start + _HEAD)
        weakref.finalize(contents, _release, memory, block.start, os.getpid()).atexit = False
        return contents.data


def _release(memory: mmap.mmap, start: int, reader: int) -> None:
    if os.getpid() == reader:  # A fork's copy of an array must not free the original.
        memory[start] = 0
