"""Keeps all of a server's processes together under `--max-memory`.

Each worker publishes what it and its children hold, as measured, and what its work has reserved
and may still take. A reservation is granted if it fits beside both, over all workers.
"""

import contextlib
import threading
from collections.abc import Iterator
from functools import partial
from time import monotonic, sleep

from jitserve.output.byte_counts import human_bytes
from jitserve.scheduling.footprint import Footprint, ProcessMemory
from jitserve.scheduling.shared import Table
from jitserve.scheduling.statistics import Counter
from jitserve_engines.errors import ShortageError, TooLargeError
from jitserve_engines.runtime.ledger import TRIFLE_BYTES, Ledger, Reservation

PATIENCE_SECONDS = 20.0
"""The longest that a call waits for memory."""

_MIB = 1 << 20
_LOAD_PATIENCE_SECONDS = 120.0  # It may have to wait for other loads.
_POLL_SECONDS = 0.02
_SHORTAGE_SECONDS = 0.3  # A shortage is over once nobody has met it for so long.
_SMALL_PER_FREE = 4  # So that the smallest work is the last to find no room.
_USED, _IDLE, _LARGE, _SMALL, _WANTED, _WANTED_AT = range(6)


class Budget(Ledger):
    """A worker's view of it. Thread-safe."""

    def __init__(
        self, limit: int, cores: int, table: Table, footprint: Footprint, supervisor: ProcessMemory
    ) -> None:
        """`footprint` is this worker's."""
        self.limit = limit
        # The rest is for what nobody reserves: small objects, and the kernel's own buffers.
        self._usable = limit - limit // 12
        self.headroom = limit // 16
        """Large work leaves so much free, so that small work need not wait for it."""
        self._small = self.headroom // max(4, cores)
        self.arena_bytes = max(limit // (4 * cores), min(256 * _MIB, limit // 8))
        self.is_tight = self.is_full = False
        """Whether half of the headroom was gone at the last look, and whether all of it was."""
        self.footprint = footprint
        self.unmapped_bytes = 0
        """Shared memory that is in no process's footprint."""
        self._supervisor = supervisor
        self.refusals = Counter(("too_large", "no_room"), table)
        self.evictions = Counter(("reply", "run", "python"), table)
        cells = table.gauges(6)
        self._own = cells.own
        self._columns = list(map(cells.column, range(6)))
        self._supervisor_bytes = 0
        self._lock = threading.RLock()
        self._thread = threading.local()
        self.has_had_calls = False
        """Until it is set, all that the worker holds is there to stay."""
        self._loaded = 0
        self._unmeasured = 0  # Of small reservations whose work has ended. They still count.
        self._is_ample = False
        footprint.survey()
        self._base = self._base_at_start = footprint.read()  # What it holds beside its versions.
        self.survey()

    @property
    def used(self) -> int:
        return self._supervisor_bytes + self.unmapped_bytes + self._total(_USED)

    @property
    def own_used(self) -> int:
        """By this worker and its children."""
        return int(self._own[_USED])

    @property
    def reserved(self) -> int:
        return self._total(_LARGE) + self._total(_SMALL)

    @property
    def spare(self) -> int:
        """What is neither used nor reserved, the headroom included."""
        return self._usable - self.used - self.reserved

    @property
    def ceiling(self) -> int:
        """The most that one reservation can be sure of, once the server is idle."""
        idle = self._supervisor_bytes + self._total(_IDLE)
        return max(self._small, (self._usable - self.headroom - idle) * 9 // 10)

    @property
    def wanted(self) -> int:
        """How much must be given back for the work that has just found no room, in any worker."""
        since = monotonic() - _SHORTAGE_SECONDS
        pairs = zip(self._columns[_WANTED], self._columns[_WANTED_AT], strict=True)
        return int(max([self.headroom * self.is_tight, *(n for n, at in pairs if at > since)]))

    @property
    def is_at_limit(self) -> bool:
        return self.used > self.limit - self.headroom // 2

    def room(self) -> int:
        """The largest reservation that would be granted now."""
        free = self._usable - self.used - self._total(_SMALL)
        large = free - self.headroom - self._total(_LARGE)
        return max(0, large, min(self._small, free // _SMALL_PER_FREE))

    def reserve(self, nbytes: int, what: str, wait: bool, up_to: int) -> Reservation:
        if max(nbytes, up_to) <= TRIFLE_BYTES // 2:
            return Reservation(max(nbytes, up_to))
        gives_up_at = monotonic() + getattr(self._thread, "patience", PATIENCE_SECONDS)
        while (reservation := self._claim(nbytes, max(nbytes, up_to))) is None:
            if nbytes > self.ceiling or monotonic() >= gives_up_at:
                raise self.refusal(nbytes, what)
            if not wait:  # It does not count as a refusal, since its caller may try again.
                raise self._shortage(nbytes, what)
            self.want(nbytes)
            sleep(_POLL_SECONDS)
        return reservation

    def reserve_if_free(self, nbytes: int) -> Reservation | None:
        return self._claim(nbytes, nbytes)

    def refusal(self, nbytes: int, what: str) -> TooLargeError | ShortageError:
        """The last word to work that has found no room."""
        if nbytes <= (ceiling := self.ceiling):
            self.refusals.add("no_room")
            return self._shortage(nbytes, what)
        self.refusals.add("too_large")
        limit = f"--max-memory of {human_bytes(self.limit)} leaves {human_bytes(ceiling)}"
        return TooLargeError(f"{_need(nbytes, what)}, and {limit}.")

    def want(self, nbytes: int) -> None:
        """A smaller wish does not hide a recent larger one."""
        own, now = self._own, monotonic()
        if nbytes >= own[_WANTED] or now - own[_WANTED_AT] > _SHORTAGE_SECONDS / 2:
            own[_WANTED], own[_WANTED_AT] = nbytes, now

    def measure(self) -> None:
        """Takes microseconds."""
        with self._lock:
            used = self._own[_USED] = self.footprint.read()
            self._base = min(self._base, used - self._loaded)
            self._own[_IDLE] = max(self._base + self._loaded, min(self._base_at_start, used))
            self._own[_SMALL] -= self._unmeasured
            self._unmeasured = 0
        free = self._usable - self.used
        self.is_tight, self.is_full = free < self.headroom // 2, free < 0
        self._is_ample = free > self.limit // 2

    def survey(self) -> None:
        """Also measure shared pages and other processes. It blocks for milliseconds."""
        self.footprint.survey()
        if self._supervisor.is_stale:
            self._supervisor.survey()
        self._supervisor_bytes = self._supervisor.read()
        self.measure()

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """For a thread that loads, which waits longer."""
        self._thread.patience = _LOAD_PATIENCE_SECONDS
        try:
            yield
        finally:
            del self._thread.patience

    def keep(self, nbytes: int) -> Reservation:
        """For a version that has loaded, and holds so much even when idle. It blocks.

        The worker's growth during the load does not tell that, since calls go on meanwhile.
        """
        self.survey()
        with self._lock:
            self._loaded += nbytes
            if not self.has_had_calls:
                self._base = self.own_used - self._loaded
            self.measure()
        return Reservation(nbytes, self._let_go)

    def _let_go(self, nbytes: int) -> None:
        with self._lock:
            self._loaded -= nbytes

    def _shortage(self, nbytes: int, what: str) -> ShortageError:
        """All workers now try to make room."""
        self.want(nbytes)
        need = _need(nbytes, what)
        return ShortageError(f"{need}, and others are using it. Try again shortly.", nbytes)

    def _claim(self, least: int, most: int) -> Reservation | None:
        with self._lock:
            if (nbytes := min(most, self.room())) < least:
                return None
            kind = _LARGE if nbytes > self._small else _SMALL
            # Claim first and look second, so that two workers cannot both miss the other's claim.
            self._own[kind] += nbytes
            if kind == _LARGE and self.spare < self.headroom:
                self._own[kind] -= nbytes
                return None
        return Reservation(nbytes, partial(self._release, kind))

    def _release(self, kind: int, nbytes: int) -> None:
        """What the work has left must be measured before its reservation ends.

        That delays a short call's answer, so while memory is ample, small work shares one look.
        """
        with self._lock:
            if kind == _SMALL and self._is_ample and self._unmeasured + nbytes <= self._small:
                self._unmeasured += nbytes
                return
            self.measure()
            self._own[kind] -= nbytes

    def _total(self, position: int) -> int:
        return int(sum(self._columns[position]))


def _need(nbytes: int, what: str) -> str:
    return f"{what} needs {human_bytes(nbytes)} of memory or more"
