"""Numbers in memory that all workers of a server map, so that they count and limit as one.

Each worker has its own strip of a table. It writes only there and reads everyone's, so nothing
needs a lock, and counts outlive a worker that dies.
"""

import asyncio
import contextlib
import mmap
import os
from collections.abc import Callable, Sequence
from typing import IO, TypeAlias

from jitserve.wire import compiled
from jitserve_engines.errors import LoadError

Numbers: TypeAlias = "memoryview[float]"

RETRY_SECONDS = 0.05
"""A wait for another worker ends after so long even unwoken, since that one may be stuck."""

_NUMBER_BYTES = 8
_GAUGES = 1 << 15
_STRIP = 1 << 19  # Numbers for each worker, gauges first. Only pages that are used take memory.


def _add_each(numbers: Numbers, /, *amounts: float) -> None:
    for position, amount in enumerate(amounts):
        numbers[position] += amount


add_each = compiled.add_each if compiled.IS_BUILT else _add_each


class Cells:
    """A few numbers of a table, as every worker has them."""

    def __init__(self, numbers: Numbers, start: int, count: int, worker: int) -> None:
        self._numbers = numbers
        self._start = start
        self._count = count
        self._worker = worker
        self.own = self._of(worker)
        """This worker's, which it may write."""

    def column(self, position: int) -> Numbers:
        """One of the numbers, live, with an entry for each worker."""
        return self._numbers[self._start + position :: _STRIP]

    def part(self, position: int, count: int) -> "Cells":
        return Cells(self._numbers, self._start + position, count, self._worker)

    def totals(self) -> list[float]:
        strips = map(self._of, range(len(self._numbers) // _STRIP))
        return list(map(sum, zip(*strips, strict=True)))

    def _of(self, worker: int) -> Numbers:
        start = worker * _STRIP + self._start
        return self._numbers[start : start + self._count]


class Table:
    """Hands out cells in order. Workers that ask in the same order get the same cells."""

    def __init__(self, peers: "Peers", file: IO[bytes] | None) -> None:
        self.peers = peers
        size = peers.count * _STRIP * _NUMBER_BYTES
        if file is not None:
            os.ftruncate(file.fileno(), size)
        memory = mmap.mmap(-1 if file is None else file.fileno(), size)
        self._numbers = memoryview(memory).cast("d")
        self._next_gauge = 0
        self.next_counter = _GAUGES
        """Set it to get again the counters that were once handed out from there."""

    def gauges(self, count: int) -> Cells:
        """Numbers that describe the present, and so are 0 once their worker has died."""
        cells = self._cells(self._next_gauge, count, _GAUGES)
        self._next_gauge += count
        for position in range(count):
            cells.own[position] = 0
        return cells

    def counters(self, count: int) -> Cells:
        """Numbers that a dead worker's replacement goes on from."""
        cells = self._cells(self.next_counter, count, _STRIP)
        self.next_counter += count
        return cells

    def clear_gauges(self, worker: int) -> None:
        """For a dead worker, in a table that its replacement will not map."""
        for position in range(self._next_gauge):
            self._numbers[worker * _STRIP + position] = 0

    def _cells(self, start: int, count: int, end: int) -> Cells:
        if start + count > end:
            raise LoadError("it has too many functions. Exclude some in jitserve.toml.")
        return Cells(self._numbers, start, count, self.peers.index)


def clear_gauges(file: IO[bytes], worker: int) -> None:
    """Free all that a dead worker held in a table. Its replacement must not have started yet."""
    start = worker * _STRIP * _NUMBER_BYTES
    used = os.pread(file.fileno(), _GAUGES * _NUMBER_BYTES, start).rstrip(b"\0")
    os.pwrite(file.fileno(), bytes(len(used)), start)


class Peers:
    """This worker's place among the server's workers. By default it is the only one."""

    def __init__(self, index: int = 0, wake_pipes: Sequence[IO[bytes]] = ()) -> None:
        """A byte written to a worker's pipe makes it call its `wake_up`."""
        self.index = index
        self.count = len(wake_pipes) or 1
        self.others = [other for other in range(self.count) if other != index]
        self._wake_pipes = wake_pipes
        self._waiting: dict[Callable[[], None], None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def table(self, file: IO[bytes] | None = None) -> Table:
        """The table in `file`, or without one a table that is not shared."""
        return Table(self, file)

    def wait(self, callback: Callable[[], None]) -> None:
        """Call it once, when another worker wakes this one or `RETRY_SECONDS` have passed."""
        self._waiting[callback] = None
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._time_out)

    def wake(self, worker: int) -> None:
        with contextlib.suppress(BlockingIOError):  # It has enough bytes to wake up to.
            os.write(self._wake_pipes[worker].fileno(), b"\0")

    def wake_up(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for callback in waiting:
            callback()

    def _time_out(self) -> None:
        self._timer = None
        self.wake_up()
