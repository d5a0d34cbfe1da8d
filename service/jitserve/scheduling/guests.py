"""Keeps the processes that run users' Python within the budget, though they reserve nothing."""

import contextlib
import resource
import sys
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Protocol

from jitserve.output.byte_counts import human_bytes
from jitserve.scheduling.budget import Budget
from jitserve.scheduling.footprint import ProcessMemory

# How long a shortage lasts before a process that has grown is replaced. Scratch goes back first.
_IDLE_AFTER_SECONDS = 1.0
_BUSY_AFTER_SECONDS = 10.0


class Guest(Protocol):
    pid: int
    is_ready: bool
    """Whether it has finished its imports."""

    @property
    def is_busy(self) -> bool: ...

    def replace(self, cause: str, why: str) -> None:
        """End it, which fails only its own calls."""


class Guests:
    """Use it only on the event loop."""

    def __init__(self, budget: Budget, running: Callable[[], Iterable[Guest]]) -> None:
        self._budget = budget
        self._running = running
        self._starts: dict[Guest, int] = {}  # Sizes after the imports, with what each has started.
        self._growths: dict[Guest, int] = {}
        self._short_since = 0.0
        self._replaced: Guest | None = None  # It takes a moment to end.

    def check(self) -> bool:
        """Returns whether any may be growing."""
        budget = self._budget
        memories = {guest: budget.footprint.add(guest.pid) for guest in self._running()}
        sizes = {guest: budget.footprint.read_family(memory) for guest, memory in memories.items()}
        self._starts = {
            guest: self._starts.get(guest, size) if guest.is_ready else size
            for guest, size in sizes.items()
        }
        before = sum(self._growths.values())
        self._growths = {
            guest: size - self._starts[guest] * guest.is_ready for guest, size in sizes.items()
        }
        for guest, memory in memories.items():
            _limit_growth(memory, max(budget.headroom, budget.ceiling - self._growths[guest]))
        if sum(self._growths.values()) > before + budget.headroom // 16:
            self._make_room()
        if memories:
            self._replace_if_due(max(memories, key=self._growths.__getitem__))
        return any(map(_is_working, memories))

    def _make_room(self) -> None:
        """They cannot wait for it, so others must give back what they can in good time."""
        if self._budget.room() < (wanted := 2 * self._budget.headroom):
            self._budget.want(wanted)

    def _replace_if_due(self, guest: Guest) -> None:
        budget, growth, now = self._budget, self._growths[guest], monotonic()
        is_short = budget.wanted > budget.room() + budget.reserved  # Waiting will not help.
        self._short_since = (self._short_since or now) if is_short else 0.0
        patience = _BUSY_AFTER_SECONDS if _is_working(guest) else _IDLE_AFTER_SECONDS
        is_urgent = budget.is_full or (
            budget.is_tight and sum(self._growths.values()) > budget.ceiling
        )
        is_due = is_urgent or (is_short and now - self._short_since >= patience)
        if is_due and growth > budget.headroom and guest != self._replaced:
            budget.evictions.add("python")
            self._short_since, self._replaced = 0.0, guest
            guest.replace("memory", f"it has grown by {human_bytes(growth)}, and memory is short")


def _is_working(guest: Guest) -> bool:
    return guest.is_busy or not guest.is_ready


def _limit_growth(memory: ProcessMemory, nbytes: int) -> None:
    """What could never fit then raises `MemoryError` there, before any page of it is touched."""
    if sys.platform == "linux" and (data := memory.pages.read().data):
        with contextlib.suppress(OSError, ValueError):  # It has ended, or has a lower hard limit.
            _, hard = resource.prlimit(memory.pid, resource.RLIMIT_DATA)
            resource.prlimit(memory.pid, resource.RLIMIT_DATA, (data + nbytes, hard))
