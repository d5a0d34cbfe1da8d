"""The sequences of a server, in memory that all workers share: a record and a state for each.

So any worker can run any step, and a sequence outlives the workers that ran its earlier ones.
"""

import contextlib
import mmap
import os
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import IO

import numpy as np

from jitserve.scheduling.tickets import Tickets
from jitserve.wire.datatypes import Buffer
from jitserve_engines.tensors.signature import Array

KEY_BYTES = 16
LARGEST_STATE = 2047 << 20
"""One system call moves no more."""

_REGION_BYTES = 1 << 31  # Each record has one in the file of states. Only what is written is there.
_NUMBERS = 7
_SPARE_RECORDS = 1024  # They remember what became of the sequences that are over.


class Status(IntEnum):
    """Those up to `SAVING` count as sequences, and those up to `ENDING` hold their version."""

    STARTING = 1
    OPEN = 2
    SAVING = 3
    """From before a step's reply until its state is written."""
    ENDING = 4
    """The same for a last step."""
    ENDED = 5
    EXPIRED = 6
    LOST = 7
    UNKNOWN = 0


class SequenceTable:
    """Anyone may read it. Only the worker that has a record's turn changes that record."""

    def __init__(self, files: tuple[IO[bytes], IO[bytes]], most_sequences: int) -> None:
        """The states have a file of their own, as closing a mapping drops the locks on its file."""
        self._files = records, states = files
        self._states = states.fileno()
        count = most_sequences + _SPARE_RECORDS
        self._keys_end = count * KEY_BYTES
        size = self._keys_end + (count * _NUMBERS + 1) * 8
        os.ftruncate(records.fileno(), size)
        self._memory = mmap.mmap(records.fileno(), size)
        numbers = np.frombuffer(self._memory, np.int64, offset=self._keys_end)
        self._is_used, columns = numbers[:1], numbers[1:].reshape(_NUMBERS, count)
        self.status, self.nbytes = columns[:2]
        self.tickets = Tickets(records, columns[2])
        self.load, self.function = columns[3:5]
        """The id of its version's load, and its function's position in that version."""
        self.next_load = columns[5]
        """That of the step which is running. It differs if the step starts the sequence again."""
        self.used_at = columns[6]
        """In monotonic nanoseconds."""

    @property
    def is_used(self) -> bool:
        """Whether the server has ever had a sequence."""
        return bool(self._is_used[0])

    @property
    def open_records(self) -> Array:
        return np.flatnonzero((self.status >= Status.STARTING) & (self.status <= Status.SAVING))

    @property
    def total_bytes(self) -> int:
        return int(self.nbytes.sum())

    def holds(self, load_id: int) -> bool:
        """Whether any sequence needs that version."""
        records = self._live()
        return load_id in self.load[records] or load_id in self.next_load[records]

    def idle_since(self, moment: int) -> list[int]:
        records = self._live()
        return list(map(int, records[self.used_at[records] < moment]))

    def is_live(self, record: int) -> bool:
        return Status.STARTING <= int(self.status[record]) <= Status.ENDING

    def find(self, key: bytes) -> int | None:
        start = self._memory.find(key, 0, self._keys_end)
        return None if start < 0 else start // KEY_BYTES

    def key(self, record: int) -> bytes:
        return self._memory[record * KEY_BYTES : (record + 1) * KEY_BYTES]

    def reusable(self) -> Iterator[tuple[int, int]]:
        """The records that no sequence needs, each with its `used_at`, the longest unused first."""
        ages = self.used_at.copy()
        ages[self._live()] = taken = np.iinfo(np.int64).max
        while ages[record := int(ages.argmin())] != taken:
            yield record, int(ages[record])
            ages[record] = taken

    def name(self, record: int, key: bytes) -> bool:
        """Give a reusable record to `key`, unless another worker has just given it one."""
        place = slice(record * KEY_BYTES, (record + 1) * KEY_BYTES)
        self._is_used[0], self.status[record] = 1, Status.UNKNOWN
        # Claim first and look second, so that two workers cannot both miss the other's claim.
        self._memory[place] = key
        if self.find(key) == record and self._memory.find(key, place.stop, self._keys_end) < 0:
            return True
        self._memory[place] = bytes(KEY_BYTES)
        return False

    def close(self, record: int, status: Status) -> None:
        self._free(record, 0)
        self.nbytes[record], self.status[record] = 0, status

    def read(self, record: int, start: int, nbytes: int) -> bytes:
        return os.pread(self._states, nbytes, record * _REGION_BYTES + start)

    def write(self, record: int, pieces: Sequence[Buffer], old_bytes: int) -> None:
        """Replace its state, which had `old_bytes`. Raises `OSError`."""
        end = 0
        for piece in pieces:
            if os.pwrite(self._states, piece, record * _REGION_BYTES + end) != len(piece):
                raise OSError("there is no room for all of it")
            end += len(piece)
        if end < old_bytes:
            self._free(record, end)

    def _live(self) -> Array:
        return np.flatnonzero((self.status >= Status.STARTING) & (self.status <= Status.ENDING))

    def _free(self, record: int, start: int) -> None:
        """Where the system cannot take pages back, the record's next sequence reuses them."""
        offset = record * _REGION_BYTES + start + -start % mmap.ALLOCATIONGRANULARITY
        length = min((record + 1) * _REGION_BYTES, os.fstat(self._states).st_size) - offset
        if length > 0 and hasattr(mmap, "MADV_REMOVE"):
            with contextlib.suppress(OSError), mmap.mmap(self._states, length, offset=offset) as m:
                m.madvise(mmap.MADV_REMOVE)
