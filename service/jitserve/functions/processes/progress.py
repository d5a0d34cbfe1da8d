"""What a worker and its Python process note of each line's call, in memory that they share.

A message would wake the worker once more for each call. The notes also outlive a crash.
"""

import mmap
import os
from typing import IO

_BYTES = 1 << 20  # For more lines than a process can have threads. Only used pages take memory.
_BEGUN, _THREAD, _ENDED = _CELLS = range(3)


class Progress:
    """That of one line. Each cell has one writer."""

    def __init__(self, cells: memoryview) -> None:
        self._cells = cells

    @property
    def was_used(self) -> bool:
        return self._cells[_BEGUN] != 0

    def begin(self, call: int, thread: int) -> None:
        self._cells[_THREAD] = thread
        self._cells[_BEGUN] = call

    def thread_of(self, call: int) -> int | None:
        """None unless that call has begun."""
        return self._cells[_THREAD] if self._cells[_BEGUN] == call else None

    def end(self, call: int) -> None:
        """For the worker, whose message may overtake the call."""
        self._cells[_ENDED] = call

    def has_ended(self, call: int) -> bool:
        return self._cells[_ENDED] == call


class ProgressTable:
    def __init__(self, file: IO[bytes]) -> None:
        os.ftruncate(file.fileno(), _BYTES)
        self._cells = memoryview(mmap.mmap(file.fileno(), _BYTES)).cast("Q")

    def of_line(self, number: int) -> Progress:
        return Progress(self._cells[number * len(_CELLS) :][: len(_CELLS)])
