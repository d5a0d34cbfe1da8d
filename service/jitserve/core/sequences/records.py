"""The life of a sequence: how it starts, grows and ends, within the server's limits."""

import mmap
from time import monotonic_ns
from typing import NamedTuple

from jitserve.core.sequences.lines import Lines
from jitserve.scheduling.budget import Budget
from jitserve.scheduling.sequence_table import LARGEST_STATE, SequenceTable, Status
from jitserve.scheduling.shared import Table
from jitserve.scheduling.statistics import Counter
from jitserve.settings import Settings
from jitserve_engines.errors import TooLargeError, UnavailableError

_SHARE_OF_MEMORY = 4
_LOOKS_AN_IDLE_TIME = 10
_MOST_NANOSECONDS_A_LOOK = 10**9


class Before(NamedTuple):
    """What a step that does not succeed puts back."""

    status: Status
    nbytes: int


class Records:
    """Use it only on the event loop. But for `record_for` and `tick`, have the record's turn."""

    def __init__(
        self, shared: SequenceTable, lines: Lines, settings: Settings, budget: Budget, table: Table
    ) -> None:
        self.shared = shared
        self.closed = Counter(("ended", "expired", "lost"), table)
        self.most_bytes = settings.max_sequence_bytes or budget.limit // _SHARE_OF_MEMORY
        self._most = settings.max_sequences
        self._idle = int(settings.sequence_idle * 1e9)
        self._lines = lines
        self._budget = budget
        self._looked_at = 0

    def record_for(self, key: bytes) -> int:
        """The one that it has, or else a new one."""
        shared = self.shared
        candidates = shared.reusable()
        while (record := shared.find(key)) is None:
            if (candidate := next(candidates, None)) is None:
                raise self._too_many()
            record, used_at = candidate
            with self._lines.cutting_in(record) as is_free:
                # Another worker may have named it meanwhile, for a step that has not begun yet.
                if is_free and not shared.is_live(record) and shared.used_at[record] == used_at:
                    self.touch(record)
                    shared.name(record, key)
        return record

    def touch(self, record: int) -> None:
        self.shared.used_at[record] = monotonic_ns()

    def look(self, record: int) -> Before:
        """At the start of a turn."""
        shared = self.shared
        # A worker died in its turn, and its caller may or may not have had the answer.
        if shared.is_live(record) and shared.status[record] != Status.OPEN:
            self.close(record, Status.LOST)
        return Before(Status(int(shared.status[record])), int(shared.nbytes[record]))

    def start(self, record: int, load_id: int, function: int) -> None:
        """Raises `UnavailableError` if there are too many."""
        shared = self.shared
        shared.next_load[record] = load_id
        if shared.status[record] != Status.OPEN:
            shared.load[record], shared.function[record] = load_id, function
            # Claim first and look second, so that two workers cannot both miss the other's claim.
            shared.status[record] = Status.STARTING
            if len(shared.open_records) > self._most:
                raise self._too_many()

    def prepare(self, record: int, nbytes: int, ends: bool) -> None:
        """A step is about to be answered. Raises `Error` if its state has no room."""
        shared, budget = self.shared, self._budget
        if nbytes > (most := min(self.most_bytes, LARGEST_STATE)):
            raise TooLargeError(
                f"this step would make the sequence's state {nbytes} bytes, and the limit is "
                f"{most} (--max-sequence-bytes). The state is as it was."
            )
        growth, shared.nbytes[record] = nbytes - int(shared.nbytes[record]), nbytes
        if growth > 0:
            if (total := self._count_memory()) > self.most_bytes:
                raise UnavailableError(
                    f"the states of all sequences would have {total} bytes, and the limit is "
                    f"{self.most_bytes} (--max-sequence-bytes). Try again shortly."
                )
            if budget.spare < budget.headroom:  # That is for calls, or no sequence could end.
                raise budget.refusal(growth, "the sequence's state")
        shared.status[record] = Status.ENDING if ends else Status.SAVING

    def commit(self, record: int, function: int) -> None:
        shared = self.shared
        shared.load[record], shared.function[record] = shared.next_load[record], function
        shared.status[record] = Status.OPEN

    def restore(self, record: int, before: Before) -> None:
        shared = self.shared
        shared.next_load[record] = shared.load[record]
        shared.status[record], shared.nbytes[record] = before
        self._count_memory()

    def close(self, record: int, status: Status) -> None:
        self.shared.close(record, status)
        self.closed.add(status.name.lower())

    def tick(self) -> None:
        """Count what other workers have stored, and end the sequences that have been left."""
        if not self.shared.is_used:
            return
        self._count_memory()
        now = monotonic_ns()
        if now < self._looked_at + min(self._idle // _LOOKS_AN_IDLE_TIME, _MOST_NANOSECONDS_A_LOOK):
            return
        self._looked_at = now
        for record in self.shared.idle_since(now - self._idle):
            with self._lines.cutting_in(record) as is_free:
                is_idle = is_free and self.shared.used_at[record] < now - self._idle
                if is_idle and self.look(record).status == Status.OPEN:
                    self.close(record, Status.EXPIRED)

    def _count_memory(self) -> int:
        """No process maps the states, so the budget would not measure them."""
        total = self.shared.total_bytes
        self._budget.unmapped_bytes = total + len(self.shared.open_records) * mmap.PAGESIZE
        return total

    def _too_many(self) -> UnavailableError:
        return UnavailableError(
            f"the server has its limit of {self._most} sequences (--max-sequences). "
            "End one, or try again shortly."
        )
