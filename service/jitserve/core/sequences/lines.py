"""Lets the steps of each sequence run one at a time, in the order in which they came."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from jitserve.scheduling.shared import Table
from jitserve.scheduling.tickets import Tickets
from jitserve.settings import Settings
from jitserve_engines.errors import UnavailableError


@dataclass(slots=True, eq=False)
class Place:
    """A step's, in the line of its sequence's record."""

    record: int
    ticket: int
    nbytes: int
    on_turn: Callable[[], None] | None
    """None unless it waits."""


class Lines:
    """Use it only on the event loop."""

    def __init__(self, tickets: Tickets, settings: Settings, table: Table) -> None:
        self._tickets = tickets
        self._settings = settings
        self._peers = table.peers
        self._waiting = table.gauges(2)  # Steps, and their bytes.
        self._lines: dict[int, list[Place]] = {}

    @property
    def waiting(self) -> int:
        return int(self._waiting.totals()[0])

    @property
    def is_crowded(self) -> bool:
        """Whether steps that can as well wait at their client should."""
        steps, held = self._waiting.totals()
        limits = self._settings
        return bool(2 * steps >= limits.max_queue or 2 * held >= limits.max_queue_bytes)

    def join(self, record: int, nbytes: int, on_turn: Callable[[], None]) -> Place:
        """`on_turn` is called later, unless the place comes without it and so has the turn now.

        Raises `UnavailableError` if too many steps wait.
        """
        line = self._lines.setdefault(record, [])
        ticket = self._tickets.take(record, after=line[-1].ticket if line else 0)
        line.append(place := Place(record, ticket, nbytes, None))
        if len(line) == 1 and self._tickets.try_turn(record, ticket):
            return place
        steps, held = self._waiting.totals()
        if steps and (
            steps >= self._settings.max_queue or held + nbytes > self._settings.max_queue_bytes
        ):
            self.leave(place)
            raise UnavailableError(
                f"{steps:.0f} steps wait for earlier ones of their sequences. Try again shortly."
            )
        place.on_turn = on_turn
        self._count(place, 1)
        self._peers.wait(self._advance_all)
        return place

    def leave(self, place: Place) -> None:
        record, line = place.record, self._lines[place.record]
        self._tickets.give_back(record, place.ticket, is_first=place is line[0])
        line.remove(place)
        if place.on_turn is not None:
            place.on_turn = None
            self._count(place, -1)
        if line:  # Not at once: the reply of the step that leaves may be yet to be sent.
            asyncio.get_running_loop().call_soon(self._advance, record)
        else:
            del self._lines[record]
        is_next_here = line and line[0].ticket == place.ticket + 1
        if not is_next_here and not self._tickets.is_last(record, place.ticket):
            for worker in self._peers.others:
                self._peers.wake(worker)

    @contextlib.contextmanager
    def cutting_in(self, record: int) -> Iterator[bool]:
        """Whether no step has the record, so that it may be changed within the block."""
        if record in self._lines:
            yield False
        else:
            with self._tickets.cutting_in(record) as has_turn:
                yield has_turn

    def _advance_all(self) -> None:
        for record in list(self._lines):
            self._advance(record)

    def _advance(self, record: int) -> None:
        if not (line := self._lines.get(record)) or (on_turn := line[0].on_turn) is None:
            return
        if self._tickets.try_turn(record, line[0].ticket):
            line[0].on_turn = None
            self._count(line[0], -1)
            on_turn()
        else:
            self._peers.wait(self._advance_all)

    def _count(self, place: Place, change: int) -> None:
        self._waiting.own[0] += change
        self._waiting.own[1] += change * place.nbytes
