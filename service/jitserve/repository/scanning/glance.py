"""Tells that nothing under some paths has changed, at a small part of the cost of a scan."""

import os
import time
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

from jitserve.repository.scanning.fingerprint import is_unrelated
from jitserve.repository.scanning.scan import Scan
from jitserve_engines.formats.listing import is_folder

_DEPTH = 5  # A repository, a model, a version, and what a fingerprint covers below that.
_MOST_PATHS = 200_000
_PATHS_A_LOOK, _MOST_LOOKS = 400, 10
_CLOCK_TICK_NS = 2_000_000_000  # A file system's times may be so coarse.

_Stamp = tuple[int, int, int] | None


class Glance:
    """The state of every file and folder. A folder's own changes with its list of entries."""

    def __init__(self, roots: Iterable[Path], last: Scan) -> None:
        """Take it before the scan that it is to vouch for. It blocks."""
        folders = [root if root.is_dir() else root.parent for root in roots]
        below = (path for folder in folders for path in _walk(str(folder), _DEPTH))
        found = list(islice(below, _MOST_PATHS))
        stamps = {path: _stamp(path) for path in map(os.fsencode, {*found, *_files_of(last)})}
        tops = [(path, stamps.get(path)) for path in map(os.fsencode, folders)]
        count, pairs = min(1 + len(stamps) // _PATHS_A_LOOK, _MOST_LOOKS), list(stamps.items())
        self._parts = cycle([[*tops, *pairs[start::count]] for start in range(count)])
        now = time.time_ns()
        is_recent = any(each and abs(now - each[2]) < _CLOCK_TICK_NS for each in stamps.values())
        self._is_whole = len(found) < _MOST_PATHS and not is_recent

    def still_holds(self) -> bool:
        """It blocks. Of many paths, each look takes the roots and the next part of the others."""
        return self._is_whole and all(_stamp(path) == stamp for path, stamp in next(self._parts))


def _files_of(found: Scan) -> Iterator[str]:
    """Some lie beside a served path, or above it."""
    for model in found.models.values():
        for files in (model.settings_files, *(v.fingerprint for v in model.versions.values())):
            yield from (path for path, *_ in files)


def _walk(path: str, depth: int) -> Iterator[str]:
    yield path
    try:
        with os.scandir(path) as listing:
            names = [each.name for each in listing if depth and _matters(each)]
    except OSError:
        return
    for name in names:
        yield from _walk(f"{path}/{name}", depth - 1)


def _matters(entry: "os.DirEntry[str]") -> bool:
    return not is_unrelated(entry.name) or (is_folder(entry) and not entry.name.startswith("."))


def _stamp(path: bytes) -> _Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
