"""A semaphore across workers, for a device's cores and a pool's clones."""

from collections.abc import Callable
from time import monotonic

from jitserve.scheduling.call import DEFAULT_LEVEL
from jitserve.scheduling.shared import RETRY_SECONDS, Table

_HELD, _WAITING_SINCE, _ASKED_AT, _LEVEL = range(4)
_STALE_SECONDS = 3 * RETRY_SECONDS  # A worker that has not asked again for so long is stuck.


class Slots:
    """A free slot goes to the waiting worker whose call has the lowest level.

    Among equals it goes to the one that holds fewest, and then has waited longest.
    """

    def __init__(self, size: int, table: Table) -> None:
        self.size = size
        self.held = 0
        """By this worker."""
        self._peers = table.peers
        cells = table.gauges(4)
        self._own = cells.own
        self._held, self._waiting_since, self._asked_at, self._levels = map(cells.column, range(4))
        self._retry: Callable[[], None] | None = None

    @property
    def busy(self) -> int:
        """How many all workers hold."""
        return int(sum(self._held))

    @property
    def contenders(self) -> int:
        """How many workers hold or want a slot, this one included."""
        return 1 + sum(bool(self._held[n] or self._waiting_since[n]) for n in self._peers.others)

    def acquire(self, retry: Callable[[], None], level: int = DEFAULT_LEVEL) -> bool:
        """If it fails because of another worker, `retry` is called when it may succeed."""
        if self.held >= self.size:
            return False
        # Claim first and look second, so that two workers cannot both miss the other's claim.
        self._own[_HELD] = self.held + 1
        if self._peers.others and (left := self.size - self.busy) < self._ahead(level, self.held):
            self._own[_HELD], self._retry = self.held, retry
            self._enter_line(level)
            self._peers.wait(self._try_again)
            if left >= 0:
                self.offer()
            return False
        self.held += 1
        self._own[_WAITING_SINCE] = 0
        return True

    def acquire_extra(self) -> None:
        """Take one beyond the size."""
        self._own[_HELD] = self.held = self.held + 1

    def release(self, next_level: int | None = None) -> None:
        """Unless this worker takes the slot again at once, `offer` it afterwards.

        With the level of its next call, no call that should go later takes the slot meanwhile.
        """
        if next_level is not None:
            self._enter_line(next_level)
        self._own[_HELD] = self.held = self.held - 1

    def offer(self) -> None:
        """Wake the workers that wait, if a slot is free."""
        if self._retry is None:  # This one has its slot, or needs none any more.
            self._own[_WAITING_SINCE] = 0
        for other in self._peers.others:
            if self._waiting_since[other] and self.busy < self.size:
                self._peers.wake(other)

    def is_owed(self, level: int = DEFAULT_LEVEL) -> bool:
        """Whether the next slot that this worker releases is another's."""
        return bool(self._peers.others and self._ahead(level, self.held - 1))

    def _ahead(self, level: int, held: int) -> int:
        """How many workers go before this one, if it holds so many."""
        now = monotonic()
        own_rank = (float(level), held, self._own[_WAITING_SINCE] or now)
        return sum(
            (self._levels[other], self._held[other], since) < own_rank
            for other in self._peers.others
            if (since := self._waiting_since[other])
            and now - self._asked_at[other] < _STALE_SECONDS
        )

    def _enter_line(self, level: int) -> None:
        self._own[_LEVEL] = level
        self._own[_ASKED_AT] = now = monotonic()
        self._own[_WAITING_SINCE] = self._own[_WAITING_SINCE] or now

    def _try_again(self) -> None:
        retry, self._retry = self._retry, None
        if retry is not None:
            retry()
        if self._retry is None:
            self.offer()
