"""Keeps the guard's verdicts in the cache's folder, so that a restart brings no bad canary back."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterable
from pathlib import Path

from jitserve.core.routing import Routing
from jitserve.repository.scanning.scan import ScannedVersion
from jitserve_engines.storage.folders import cache_folder

log = logging.getLogger(__name__)


class Verdicts:
    """Those on one routing of certain files. Without a cache, they last as long as the process."""

    def __init__(self, routing: Routing, versions: Iterable[ScannedVersion]) -> None:
        self._file = _file_for(routing, versions) if routing.guard else None
        self.reasons: dict[int, str] = self._read()
        """Why the guard took each canary's traffic away."""

    def add(self, number: int, reason: str) -> None:
        self.reasons[number] = reason
        if self._file is not None:
            try:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.write_text(json.dumps(self.reasons))
            except OSError as error:
                log.warning("a restart will forget the guard's verdict: %s", error)

    def discard(self) -> None:
        if self._file is not None and self.reasons:
            with contextlib.suppress(OSError):
                self._file.unlink()

    def _read(self) -> dict[int, str]:
        with contextlib.suppress(OSError, ValueError):
            if self._file is not None:
                return {int(n): reason for n, reason in json.loads(self._file.read_text()).items()}
        return {}


def _file_for(routing: Routing, versions: Iterable[ScannedVersion]) -> Path | None:
    files = [(each.path, each.settings, sorted(each.fingerprint)) for each in versions]
    name = hashlib.sha256(ascii((routing, files)).encode()).hexdigest()[:32]
    return cache / "verdicts" / f"{name}.json" if (cache := cache_folder()) else None
