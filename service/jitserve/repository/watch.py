"""Follows the sources, and the folders that hold their files.

It polls, because change notifications do not cross network file systems or a swapped link.
"""

import asyncio
import logging
import math
from collections.abc import Mapping
from time import monotonic

from jitserve.repository.manager import Repository
from jitserve.repository.scanning.glance import Glance
from jitserve.repository.scanning.scan import Scan, ScannedModel
from jitserve.repository.sources.source import Source
from jitserve.system.background import in_daemon_thread

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.3
_SLOWEST_POLL_SECONDS = 1.0
_SETTLE_SECONDS = 0.8
_QUICK_SCAN_SECONDS = 0.001
_POLLS_APART, _GLANCES_APART = 100, 500  # In units of their own time.
_SCANS_APART = 2000  # The same, however still the files look.
_RESTLESS_SECONDS = 10


class Settling:
    """Reports a change only once the files have stopped changing."""

    def __init__(self) -> None:
        self._pending: dict[str, tuple[ScannedModel | None, float]] = {}
        self._warn_at: dict[str, float] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._pending)

    def settled(
        self, known: Mapping[str, ScannedModel | None], found: Scan, now: float
    ) -> dict[str, ScannedModel | None]:
        """The models that differ from `known`, with None for those that are gone."""
        pending = {}
        for name in sorted(known.keys() | found.models.keys()):
            before, scanned = known.get(name), found.models.get(name)
            if scanned == before or (scanned is None and _is_out_of_sight(before, found)):
                continue
            earlier = self._pending.get(name)
            pending[name] = earlier if earlier and earlier[0] == scanned else (scanned, now)
        self._pending = pending
        self._warn_at = {name: self._warn_at.get(name, now + _RESTLESS_SECONDS) for name in pending}
        for name in [name for name, moment in self._warn_at.items() if moment <= now]:
            log.warning("the files of %s keep changing. It is updated once they stop.", name)
            self._warn_at[name] = math.inf
        return {
            name: scanned
            for name, (scanned, since) in pending.items()
            if now - since >= _SETTLE_SECONDS
        }


def _is_out_of_sight(model: ScannedModel | None, found: Scan) -> bool:
    """A volume that cannot be read for a while must not unload its models."""
    return model is not None and any(model.path.is_relative_to(root) for root in found.unreadable)


async def watch(repository: Repository, everything: bool) -> None:
    """Without `everything`, it follows a model only while a copy of it is in progress."""
    sources = repository.sources if everything else ()
    await asyncio.gather(_follow_files(repository, everything), *map(_follow_source, sources))


async def _follow_source(source: Source) -> None:
    while source.poll_seconds is not None:
        await asyncio.sleep(source.poll_seconds)
        await in_daemon_thread(source.refresh)


async def _until_changed(glance: Glance, repository: Repository, longest: float) -> None:
    """A failed fetch, and a copy whose writer ends, need not show in any file."""
    ends_at, fetched = monotonic() + longest, [each.problem for each in repository.sources]
    while monotonic() < ends_at and not repository.awaited:
        started = monotonic()
        if fetched != [each.problem for each in repository.sources]:
            return
        if not await in_daemon_thread(glance.still_holds):
            return
        await _rest(_GLANCES_APART * (monotonic() - started))


async def _rest(seconds: float) -> None:
    """A large repository is polled less often, so that an idle server stays idle."""
    await asyncio.sleep(min(max(_POLL_SECONDS, seconds), _SLOWEST_POLL_SECONDS))


async def _follow_files(repository: Repository, everything: bool) -> None:
    settling, found, took = Settling(), None, 0.0
    while True:
        while not everything and not repository.awaited:
            await asyncio.sleep(_SLOWEST_POLL_SECONDS)
        glance = None
        try:
            if everything and found and took > _QUICK_SCAN_SECONDS and not settling.is_waiting:
                roots = [source.root.path for source in repository.sources]
                glance = await in_daemon_thread(Glance, roots, found)
            started = monotonic()
            found = await repository.scan()
            took = monotonic() - started
            repository.note_omissions(found)
            known = {name: model.scanned for name, model in repository.models.items()}
            for name, scanned in settling.settled(known, found, monotonic()).items():
                model = repository.models.get(name)
                if not (model and model.is_changing) and (everything or name in repository.awaited):
                    repository.start_update(name, scanned)
        except Exception:
            took, glance = _SLOWEST_POLL_SECONDS, None
            log.exception("could not follow the model folders")
        await _rest(_POLLS_APART * took)
        if glance is not None and not settling.is_waiting:
            await _until_changed(glance, repository, _SCANS_APART * took)
