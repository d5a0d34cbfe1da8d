"""A function's waiting calls, bounded by count and by bytes over all workers."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice

from jitserve.scheduling.call import Call
from jitserve.scheduling.shared import Table
from jitserve_engines.errors import UnavailableError

_LOOK_AHEAD = 256  # Keeps taking a batch cheap when a long queue has many shapes.
_CALLS, _BYTES = range(2)


class CallQueue:
    def __init__(self, name: str, max_calls: int, max_bytes: int, table: Table) -> None:
        self.name = name
        self.calls: OrderedDict[Call, None] = OrderedDict()
        """Those that wait in this worker."""
        self.max_calls = max_calls
        self.max_bytes = max_bytes
        cells = table.gauges(2)
        self._own = cells.own
        self._depths, self._sizes = cells.column(_CALLS), cells.column(_BYTES)

    @property
    def depth(self) -> int:
        return int(sum(self._depths))

    @property
    def nbytes(self) -> int:
        return int(sum(self._sizes))

    def has_room(self, nbytes: int = 0) -> bool:
        """An empty queue takes any call, or one above the limit could never run."""
        depth = sum(self._depths)
        return not depth or (depth < self.max_calls and sum(self._sizes) + nbytes <= self.max_bytes)

    def check_room(self, nbytes: int = 0) -> None:
        if not self.has_room(nbytes):
            raise UnavailableError(
                f"'{self.name}' is overloaded: {self.depth} calls are waiting. Try again shortly."
            )

    def add(self, call: Call) -> None:
        self.calls[call] = None
        own = self._own
        own[_CALLS] += 1
        own[_BYTES] += call.nbytes

    def put_back(self, calls: list[Call]) -> None:
        for call in reversed(calls):
            self.add(call)
            self.calls.move_to_end(call, last=False)

    def remove(self, calls: Iterable[Call]) -> None:
        waiting, nbytes = self.calls, 0
        for call in calls:
            del waiting[call]
            nbytes += call.nbytes
        self._own[_CALLS] = len(waiting)
        self._own[_BYTES] -= nbytes

    def oldest(self) -> Call:
        return next(iter(self.calls))

    def next_batch(self, max_rows: int) -> list[Call]:
        """The oldest call and those that can join it. They stay queued until removed."""
        first = self.oldest()
        calls, rows = [first], first.rows
        if 0 < rows < max_rows:
            for call in islice(self.calls, 1, _LOOK_AHEAD):
                if call.key == first.key and 0 < call.rows <= max_rows - rows:
                    calls.append(call)
                    rows += call.rows
                    if rows == max_rows:
                        break
        return calls
