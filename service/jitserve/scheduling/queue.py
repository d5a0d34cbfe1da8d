"""A function's waiting calls: in a fair order, and bounded by count and bytes over all workers."""

from bisect import insort, insort_left
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter
from time import monotonic

from jitserve.scheduling.call import DEFAULT_LEVEL, Call
from jitserve.scheduling.shared import Table, add_each
from jitserve_engines.errors import UnavailableError

_LOOK_AHEAD = 256  # Keeps taking a batch cheap when a long queue has many shapes.
_CALLS, _BYTES, _SMALL_CALL_AT = range(3)
_LATELY_SECONDS = 5.0
_RANK = attrgetter("rank")
# One request's calls are so many turns apart. The turn between two is for those who came while the
# first ran, so a newcomer goes next, and a stream of newcomers still starves nobody.
_TURNS_APART = 2


class CallQueue:
    """The lowest level goes first. Within a level, requests take turns with one call each."""

    def __init__(self, name: str, max_calls: int, max_bytes: int, table: Table) -> None:
        self.name = name
        self.calls: list[Call] = []
        """Those that wait in this worker, in the order in which they are to run."""
        self.max_calls = max_calls
        self.max_bytes = max_bytes
        self._open_turns: dict[int, int] = {}  # By level: the turn that a newcomer gets.
        self._last_turns: dict[Call, int] = {}  # By request: that of its last inner call here.
        cells = table.gauges(3)
        self._own = cells.own
        self._depths, self._sizes = cells.column(_CALLS), cells.column(_BYTES)
        self._small_call_at = cells.column(_SMALL_CALL_AT)

    @property
    def depth(self) -> int:
        return int(sum(self._depths))

    @property
    def nbytes(self) -> int:
        return int(sum(self._sizes))

    @property
    def level(self) -> int:
        """That of the call which is next."""
        return self.calls[0].rank[0] if self.calls else DEFAULT_LEVEL

    @property
    def is_mixed(self) -> bool:
        """Whether bulk calls wait here, and any worker has had other calls lately."""
        has_bulk = bool(self.calls) and self.calls[-1].is_bulk  # Their turns reach furthest.
        return has_bulk and monotonic() - max(self._small_call_at) < _LATELY_SECONDS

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
        request = call if call.parent is None else call.request
        level = request.priority or DEFAULT_LEVEL
        turn = self._open_turns.get(level, 0)
        if request is not call:
            if request in self._last_turns:
                turn = max(turn, self._last_turns[request] + _TURNS_APART)
            self._last_turns[request] = turn
        call.rank = rank = level, turn
        calls = self.calls
        if calls and rank < calls[-1].rank:
            insort(calls, call, key=_RANK)
        else:
            calls.append(call)
        add_each(self._own, 1, call.nbytes)
        if not call.is_bulk:
            self._own[_SMALL_CALL_AT] = call.queued_at

    def put_back(self, calls: Sequence[Call]) -> None:
        """At the places that they had."""
        for call in reversed(calls):
            insort_left(self.calls, call, key=_RANK)
            self._own[_BYTES] += call.nbytes
        self._own[_CALLS] = len(self.calls)

    def cut(self, call: Call, start: Call, rest: Call) -> None:
        """`start` takes the place of `call`, and `rest` waits for its request's next turn."""
        _, turn = start.rank = call.rank
        self.calls[self.calls.index(call)] = start
        self._own[_BYTES] += start.nbytes - call.nbytes
        request = rest.request
        self._last_turns[request] = max(turn, self._last_turns.get(request, turn))
        self.add(rest)

    def remove(self, calls: Iterable[Call]) -> None:
        waiting, nbytes = self.calls, 0
        level, turn = waiting[0].rank
        for call in calls:
            waiting.remove(call)
            nbytes += call.nbytes
            if call.parent is not None and self._last_turns.get(call.request) == call.rank[1]:
                del self._last_turns[call.request]
        if waiting and waiting[0].rank[0] == level:
            self._open_turns[level] = turn + 1
        else:
            self._open_turns.pop(level, None)
        self._own[_CALLS] = len(waiting)
        self._own[_BYTES] -= nbytes

    def cancel(self, call: Call) -> None:
        """`call.done` will not be called. Its run never starts, or stops unless it is shared."""
        call.done = None
        if call.execution is None:
            self.remove([call])
        else:
            call.execution.stop_if_unwanted()

    def first(self) -> Call:
        """The call whose turn it is."""
        return self.calls[0]

    def next_batch(self, max_rows: int) -> list[Call]:
        """The next call and those that can join it. They stay queued until removed."""
        first = self.calls[0]
        calls, key, room = [first], first.key, max_rows - first.rows
        if first.rows and room > 0:
            for call in islice(self.calls, 1, _LOOK_AHEAD):
                if call.key == key and 0 < call.rows <= room:
                    calls.append(call)
                    if not (room := room - call.rows):
                        break
        return calls
