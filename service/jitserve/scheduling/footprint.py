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

    def __init__(self, pid: int, is_wary: bool = False) -> None:
        """`is_wary` counts new shared pages in full until then, for one that reserves nothing."""
        self.pid = pid
        self.children: list[int] = []
        """As of the last survey."""
        self._is_wary = is_wary
        self.pages = Pages(pid)
        self.private = 0
        """As last read."""
        self._share = self._shared_then = 0
        self._surveyed_at = -math.inf

    def read(self) -> int:
        self.private, shared, _ = self.pages.read()
        unsurveyed = max(0, shared - self._shared_then) if self._is_wary else 0
        return self.private and self.private + self._share + unsurveyed

    @property
    def is_stale(self) -> bool:
        has_changed = abs(self.pages.read().shared - self._shared_then) >= _WORTH_A_SURVEY
        return has_changed or monotonic() - self._surveyed_at >= _FRESH_SECONDS

    def expire(self) -> None:
        self._surveyed_at = -math.inf

    def survey(self) -> None:
        """The kernel walks all its pages for this, which takes milliseconds."""
        shared, self._surveyed_at = self.pages.read().shared, monotonic()
        totals = read(Path(f"/proc/{self.pid}/smaps_rollup"))
        found = dict(re.findall(r"^(Pss|Anonymous): +(\d+)", totals, re.MULTILINE))
        share = (int(found["Pss"]) - int(found["Anonymous"])) << 10 if found else shared
        self._share, self._shared_then = max(0, share), shared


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
            process = ProcessMemory(pid, is_wary=True)
            self.processes = {**self.processes, pid: process}
        return process

    def read_family(self, process: ProcessMemory) -> int:
        """One of its processes, with all that descend from that."""
        children = filter(None, map(self.processes.get, process.children))
        return process.read() + sum(map(self.read_family, children))

    def survey(self) -> None:
        """Find the descendants that have come and gone. It blocks for milliseconds."""
        known, found = self.processes, [self.root]
        for process in found:  # It grows meanwhile.
            process.children = list(_children(process.pid))
            found += [known.get(n) or ProcessMemory(n, is_wary=True) for n in process.children]
            if process.is_stale:
                process.survey()
        self.processes = {process.pid: process for process in found}


def _children(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError):  # It has just ended.
        for thread in Path(f"/proc/{pid}/task").iterdir():
            yield from map(int, read(thread / "children").split())
