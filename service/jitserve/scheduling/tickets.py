"""Lines across workers, first come first served, made of locks on a file's bytes.

A ticket is a lock on one byte of its line. Its turn has come when it can lock all bytes before it
too. The system drops the locks of a worker that dies, so no line waits for the dead.
"""

import contextlib
import fcntl
from collections.abc import Iterator
from typing import IO

from jitserve_engines.tensors.signature import Array

_LINE_BYTES = 1 << 40


class Tickets:
    """Locks belong to the process, so a worker must keep its own tickets in order itself."""

    def __init__(self, file: IO[bytes], last: Array) -> None:
        """`last` is shared, and has each line's newest ticket."""
        self._descriptor = file.fileno()
        self._last = last

    def take(self, line: int, after: int) -> int:
        """A ticket behind all others, and behind `after` whatever other workers do meanwhile."""
        ticket = max(int(self._last[line]), after) + 1
        while not self._lock(line, ticket, 1):
            ticket += 1
        self._last[line] = ticket
        return ticket

    def is_last(self, line: int, ticket: int) -> bool:
        return bool(self._last[line] == ticket)

    def try_turn(self, line: int, ticket: int) -> bool:
        return self._lock(line, 0, ticket)

    def give_back(self, line: int, ticket: int, is_first: bool) -> None:
        """`is_first` among this worker's, which also ends its turn."""
        start = 0 if is_first else ticket
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN, ticket + 1 - start, line * _LINE_BYTES + start)

    @contextlib.contextmanager
    def cutting_in(self, line: int) -> Iterator[bool]:
        """Whether it has got the turn at once. For a line in which this worker has no ticket."""
        has_turn = self._lock(line, 0, 1)
        try:
            yield has_turn
        finally:
            self.give_back(line, 0, is_first=True)

    def _lock(self, line: int, start: int, length: int) -> bool:
        flags = fcntl.LOCK_EX | fcntl.LOCK_NB
        try:
            fcntl.lockf(self._descriptor, flags, length, line * _LINE_BYTES + start)
        except (BlockingIOError, PermissionError):
            return False
        return True
