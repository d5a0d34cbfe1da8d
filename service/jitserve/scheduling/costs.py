"""What runs of a function have cost, which decides where they run and how many calls join."""

import math
from time import monotonic

from jitserve_engines.tensors.signature import Shapes

_MOST_ENTRIES = 1024
_WORTHWHILE = 0.8  # A joined row must cost less than this share of a lone one.
_LONGEST_JOINED_SECONDS = 0.1  # Past this, joining costs more latency than it saves time.
_AROUND_A_RUN_SECONDS = 0.00003  # Scheduling and counting it, which joined calls share too.
_AROUND_A_BUSY_RUN = 1.1  # In an overload, a run's wait for the interpreter adds so much.
_BATCHES_A_BACKLOG = 16
_RETRY_EVERY, _RETRY_RARELY = 32, 256
_FRESH_SECONDS = 0.05
_MOST_STEPS = 24  # Of the rows, in powers of two.


class Costs:
    """Seconds a row, by the other sizes, the number of rows (in powers of two) and the threads."""

    def __init__(self) -> None:
        self._per_row: dict[tuple[Shapes, int, bool], float] = {}
        self._timed_at: dict[tuple[Shapes, int, bool], float] = {}
        self._decisions = 0

    def record(
        self, key: Shapes, rows: int, all_cores: bool, seconds: float, is_timed: bool = True
    ) -> None:
        """Unless it `is_timed`, the run may have spent its `seconds` waiting for a core."""
        entry = (key, rows.bit_length(), all_cores)
        cost = seconds / (rows or 1)
        before = self._per_row.get(entry)
        if before is None and len(self._per_row) >= _MOST_ENTRIES:
            del self._per_row[oldest := next(iter(self._per_row))]
            self._timed_at.pop(oldest, None)
        if is_timed:
            self._timed_at[entry] = monotonic()
        # Noise only ever adds time, so believe a faster run at once and a slower one gradually.
        self._per_row[entry] = cost if before is None else min(cost, before * (1 + 0.1 * is_timed))

    def is_fresh(self, key: Shapes, rows: int) -> bool:
        """Whether such a run on one core was timed a moment ago. Any thread may ask."""
        timed_at = self._timed_at.get((key, rows.bit_length(), False), -math.inf)
        return monotonic() < timed_at + _FRESH_SECONDS

    def seconds(self, key: Shapes, rows: int, all_cores: bool) -> float | None:
        """What such a run should take, or None if none like it has been timed."""
        cost = self._per_row.get((key, rows.bit_length(), all_cores))
        return None if cost is None else cost * (rows or 1)

    def seconds_a_row(self, key: Shapes) -> float:
        """Going by the largest run timed. 0 if none has been."""
        for step in range(_MOST_STEPS, 0, -1):
            cost = self._per_row.get((key, step, False)) or self._per_row.get((key, step, True))
            if cost:
                return cost
        return 0.0

    def rows_within(self, key: Shapes, seconds: float) -> int:
        """How many rows should take so long. At least one."""
        return max(1, int(seconds / cost)) if (cost := self.seconds_a_row(key)) else 1

    def saved_by_joining(self, key: Shapes, rows: int) -> float:
        """The seconds that a call saves in a batch of a few, if that is most of its time alone."""
        alone, step = self.seconds(key, rows, False), rows.bit_length() + 2
        joined = self._per_row.get((key, step, False), math.inf) * rows
        return alone - joined if rows and alone is not None and 2 * joined < alone else 0.0

    def saved_by_pairing(self, key: Shapes, rows: int) -> float:
        """The seconds that one run of two such calls takes less than two runs."""
        alone, pair = (self.seconds(key, count * rows, False) for count in (1, 2))
        return 2 * alone - pair if rows and alone and pair else 0.0

    def rows_worth_joining(
        self, key: Shapes, rows: int, most: int, backlog: int = 0, longest: float = 0.0
    ) -> int:
        """How large a batch that starts with a call of `rows` should grow.

        Next to the wait of a long `backlog` of calls, a batch of `longest` seconds adds nothing,
        so any gain pays.
        """
        self._decisions += 1
        step = rows.bit_length()
        alone = self._per_row.get((key, step, False))
        # Now and then, time a lone call again, or a batch one step larger than seems to pay.
        if alone is None or self._decisions % (4 * _RETRY_EVERY) == 2:
            return rows
        best = rows
        while best < most:
            step += 1
            larger = min((1 << step) - 1, most)
            cost = self._per_row.get((key, step, False))
            if cost is None:
                return larger if alone * (1 << step - 1) < 4 * _LONGEST_JOINED_SECONDS else best
            pays = cost <= _WORTHWHILE * (alone + _AROUND_A_RUN_SECONDS / rows) or (
                cost <= alone * _AROUND_A_BUSY_RUN
                and cost * larger <= longest
                and larger * _BATCHES_A_BACKLOG <= backlog * rows
            )
            if not pays or cost * larger > _LONGEST_JOINED_SECONDS:
                is_hopeless = cost >= alone and self._decisions > _RETRY_RARELY
                period = _RETRY_RARELY if is_hopeless else _RETRY_EVERY
                return best if self._decisions % period else larger
            best = larger
        return best
