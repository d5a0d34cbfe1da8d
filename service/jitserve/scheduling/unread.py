"""The replies that wait for their clients to read them."""

import logging
from time import monotonic
from typing import Protocol

from jitserve.scheduling.budget import Budget
from jitserve.scheduling.shared import Table

log = logging.getLogger(__name__)

_STALLED_SECONDS = 5.0
_STALLED_SECONDS_WHEN_FULL = 1.0


class Sender(Protocol):
    def count_unsent(self) -> int:
        """The bytes that it holds for its client."""

    def drop(self) -> None:
        """Give up sending them."""


class UnreadReplies:
    """They are measured with all other memory. Use it only on the event loop."""

    def __init__(self, budget: Budget, table: Table) -> None:
        self._budget = budget
        self._since: dict[Sender, float] = {}  # The oldest first.
        self._bytes = table.gauges(1)

    @property
    def nbytes(self) -> int:
        """Over all workers."""
        return int(self._bytes.totals()[0])

    def add(self, sender: Sender) -> None:
        """Its client has fallen behind. It is forgotten once it has sent all."""
        self._since.pop(sender, None)
        self._since[sender] = monotonic()
        self._budget.measure()

    def count(self) -> None:
        sizes = {sender: sender.count_unsent() for sender in self._since}
        self._since = {sender: since for sender, since in self._since.items() if sizes[sender]}
        self._bytes.own[0] = sum(sizes.values())

    def give_back(self, wanted: int) -> None:
        """Drop the oldest of those that have waited for seconds, until so much is free."""
        seconds = _STALLED_SECONDS_WHEN_FULL if self._budget.is_full else _STALLED_SECONDS
        latest, dropped = monotonic() - seconds, 0
        for sender, since in list(self._since.items()):
            if wanted <= 0 or since > latest:
                break
            if nbytes := sender.count_unsent():
                sender.drop()
                wanted, dropped = wanted - nbytes, dropped + 1
        if dropped:
            self._budget.evictions.add("reply", dropped)
            log.warning("memory is short: dropped %d replies that were not being read", dropped)
