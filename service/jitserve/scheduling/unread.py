"""The replies that wait for their clients to read them."""

import logging
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from jitserve.scheduling.budget import Budget
from jitserve.scheduling.shared import Table

log = logging.getLogger(__name__)

_ALL, _STALLED = range(2)
# Without progress for so long, a reply counts as stalled, and then may be dropped.
_STALLED_SECONDS, _DROPPED_SECONDS = 0.25, 5.0
_DROPPED_SECONDS_WHEN_FULL = 1.0
_LONGEST_SECONDS = 30.0  # Or a client could hold it for ever by reading a little at a time.


class Sender(Protocol):
    def count_unsent(self) -> int:
        """The bytes that it holds for its client."""

    def drop(self) -> None:
        """Give up sending them."""


@dataclass(slots=True)
class _Progress:
    nbytes: int
    started_at: float
    moved_at: float


class UnreadReplies:
    """They are measured with all other memory. Use it only on the event loop."""

    def __init__(self, budget: Budget, table: Table) -> None:
        self._budget = budget
        self._senders: dict[Sender, _Progress] = {}  # The oldest first.
        self._bytes = table.gauges(2)

    @property
    def nbytes(self) -> int:
        """Over all workers."""
        return int(sum(self._bytes.column(_ALL)))

    @property
    def stalled_bytes(self) -> int:
        """The part that is not moving."""
        return int(sum(self._bytes.column(_STALLED)))

    def add(self, sender: Sender) -> None:
        """Its client has fallen behind. It is forgotten once it has sent all."""
        now = monotonic()
        self._senders.pop(sender, None)
        self._senders[sender] = _Progress(0, now, now)
        self._budget.measure()

    def count(self) -> None:
        now, total, stalled = monotonic(), 0, 0
        for sender, progress in list(self._senders.items()):
            if not (nbytes := sender.count_unsent()):
                del self._senders[sender]
            elif nbytes != progress.nbytes:
                progress.nbytes, progress.moved_at = nbytes, now
            elif now - progress.moved_at >= _STALLED_SECONDS:
                stalled += nbytes
            total += nbytes
        self._bytes.own[_ALL], self._bytes.own[_STALLED] = total, stalled

    def give_back(self, wanted: int) -> None:
        """Drop the oldest of those that have waited too long, until so much is free."""
        seconds = _DROPPED_SECONDS_WHEN_FULL if self._budget.is_full else _DROPPED_SECONDS
        now, dropped = monotonic(), 0
        for sender, progress in list(self._senders.items()):
            is_due = (
                now - progress.moved_at >= seconds or now - progress.started_at >= _LONGEST_SECONDS
            )
            if wanted > 0 and is_due and (nbytes := sender.count_unsent()):
                sender.drop()
                wanted, dropped = wanted - nbytes, dropped + 1
        if dropped:
            self._budget.evictions.add("reply", dropped)
            log.warning("memory is short: dropped %d replies that were not being read", dropped)
