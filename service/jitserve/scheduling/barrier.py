"""Lets a worker read counts that include every call which any worker has answered."""

import asyncio
from time import monotonic

from jitserve.scheduling.shared import Table

_POLL_SECONDS = 0.001
_PATIENCE_SECONDS = 0.5  # A worker that is stuck or dead must not hold up the metrics.


class Barrier:
    """A worker answers a call and then counts it, in one step of its loop, as callers wait less so.

    Once it has woken up for another worker, that step is over.
    """

    def __init__(self, table: Table) -> None:
        self._peers = table.peers
        cells = table.gauges(1)
        self._own, self._arrived_at = cells.own, cells.column(0)

    def arrive(self) -> None:
        """Call it whenever this worker is woken, and once it has started."""
        self._own[0] = monotonic()

    async def wait(self) -> None:
        asked_at, others = monotonic(), self._peers.others
        for other in others:
            self._peers.wake(other)
        while monotonic() < asked_at + _PATIENCE_SECONDS and any(
            0 < self._arrived_at[other] < asked_at for other in others
        ):
            await asyncio.sleep(_POLL_SECONDS)
