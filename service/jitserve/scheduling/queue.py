"""A function's waiting calls, bounded by count and by bytes."""

from collections import OrderedDict
from itertools import islice

from jitserve.scheduling.call import Call

_LOOK_AHEAD = 256  # Keeps taking a batch cheap when a long queue has many shapes.


class CallQueue:
    def __init__(self, max_calls: int, max_bytes: int) -> None:
        self.calls: OrderedDict[Call, None] = OrderedDict()
        self.nbytes = 0
        self.max_calls = max_calls
        self.max_bytes = max_bytes

    def has_room(self, nbytes: int) -> bool:
        """An empty queue takes any call, or one above the limit could never run."""
        waiting = len(self.calls)
        return not waiting or (waiting < self.max_calls and self.nbytes + nbytes <= self.max_bytes)

    def add(self, call: Call) -> None:
        self.calls[call] = None
        self.nbytes += call.nbytes

    def put_back(self, calls: list[Call]) -> None:
        for call in reversed(calls):
            self.add(call)
            self.calls.move_to_end(call, last=False)

    def remove(self, call: Call) -> None:
        del self.calls[call]
        self.nbytes -= call.nbytes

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
