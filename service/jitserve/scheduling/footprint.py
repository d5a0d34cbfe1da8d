"""Measures the memory of a process and its descendants, as a container's limit would count it."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from time import monotonic

from jitserve_engines.runtime.cgroups import read
from jitserve_engines.runtime.memory import Pages

_WORTH_A_SURVEY = 2 << 20
_FRESH_SECONDS = 10.0  # A share also changes when another process maps the same pages.


class ProcessMemory:
    """Its private pages as they are now, and its share of the others as of the last survey."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.pages = Pages(pid)
        self.private = 0
        """As last read."""
        self._share = self._shared_then = 0
        self._surveyed_at = -math.inf

    def read(self) -> int:
        self.private = self.pages.read().private
        return self.private and self.private + self._share

    @property
    def is_stale(self) -> bool:
        has_changed = abs(self.pages.read().shared - self._shared_then) >= _WORTH_A_SURVEY
        return has_changed or monotonic() - self._surveyed_at >= _FRESH_SECONDS

    def expire(self) -> None:
        self._surveyed_at = -math.inf

    def survey(self) -> None:
        """The kernel walks all its pages for this, which takes milliseconds."""
        self._shared_then, self._surveyed_at = self.pages.read().shared, monotonic()
        totals = read(Path(f"/proc/{self.pid}/smaps_rollup"))
        found = dict(re.findall(r"^(Pss|Anonymous): +(\d+)", totals, re.MULTILINE))
        share = (int(found["Pss"]) - int(found["Anonymous"])) << 10 if found else self._shared_then
        self._share = max(0, share)


class Footprint:
    """Thread-safe. It is 0 where the system does not say."""

    def __init__(self, pid: int) -> None:
        self.root = ProcessMemory(pid)
        self.processes = {pid: self.root}

    def read(self) -> int:
        return sum([each.read() for each in self.processes.values()])

    def add(self, pid: int) -> ProcessMemory:
        """A descendant, which counts from now on even if no survey has found it yet."""
        if (process := self.processes.get(pid)) is None:
            process = ProcessMemory(pid)
            self.processes = {**self.processes, pid: process}
        return process

    def survey(self) -> None:
        """Find the descendants that have come and gone. It blocks for milliseconds."""
        known = self.processes
        found = {pid: known.get(pid) or ProcessMemory(pid) for pid in _family(self.root.pid)}
        for process in found.values():
            if process.is_stale:
                process.survey()
        self.processes = found


def _family(pid: int) -> Iterator[int]:
    yield pid
    with contextlib.suppress(OSError):  # It has just ended.
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in read(thread / "children").split():
                yield from _family(int(child))
