"""Under `--model-memory`: takes a version from unopened, to in memory, to dormant and back."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Protocol

from jitserve.repository import copies
from jitserve.repository.held import HeldVersions
from jitserve.repository.load_steps import LoadSteps, Workers
from jitserve.repository.loads import NO_MEMORY, Load
from jitserve.repository.models import ManagedModel
from jitserve.repository.on_demand.residency import Residency
from jitserve.repository.scanning.scan import Obstacle, ScannedVersion
from jitserve.system.background import in_daemon_thread
from jitserve.tasks.registry import may_have_task
from jitserve_engines.formats.versions import is_version

log = logging.getLogger(__name__)

_MOST_FAILED_WAKES = 3


class Owner(Protocol):
    """The repository."""

    models: dict[str, ManagedModel]

    def serving(self) -> Iterator[Load]: ...

    def give_up(self, load: Load, obstacle: Obstacle) -> None: ...

    async def publish(self, changed: ManagedModel) -> None: ...

    def publish_soon(self, changed: ManagedModel) -> None: ...


class OnDemand:
    """Use it only on the supervisor's event loop. Its `residency` says when to do what."""

    def __init__(
        self, budget: int, owner: Owner, loading: LoadSteps, workers: Workers, held: HeldVersions
    ) -> None:
        self.residency = Residency(budget, self, workers)
        self._owner = owner
        self._loading = loading
        self._workers = workers
        self._held = held

    def serving(self) -> Iterator[Load]:
        return self._owner.serving()

    def give_up(self, load: Load, obstacle: Obstacle) -> None:
        self._owner.give_up(load, obstacle)

    async def take_up(self, model: ManagedModel, load: Load, is_asked_for: bool) -> Load | Obstacle:
        """For a new version. It is in memory only if its settings, an operator or callers ask."""
        scanned, nbytes = load.scanned, await self.residency.file_bytes(load.scanned)
        load = replace(load, file_bytes=nbytes, first_id=next(self._loading.ids))
        if is_asked_for or scanned.settings.resident or model.is_resident:
            return await self._attempt(model, load)
        if self._can_stay_unopened(model, scanned):
            return self._dormant(load)
        outcome = await self._attempt(model, replace(load, is_trial=True))
        return self._dormant(outcome) if isinstance(outcome, Load) else outcome

    async def wake(self, dormant: Load, stays: bool) -> None:
        """It does not wait for its model's other changes, since a new version may take long."""
        scanned, started = dormant.scanned, monotonic()
        if (model := self._owner.models.get(dormant.model)) is None:
            return
        load = replace(dormant, is_dormant=False, is_restore=True, is_trial=not stays)
        change = None if load.result else await in_daemon_thread(copies.change_since_scan, scanned)
        outcome = change or await self._attempt(model, load, is_admitted=stays)
        if model.versions.get(scanned.number) is dormant:
            if isinstance(outcome, Obstacle):
                self._note_failure(model, dormant, outcome)
            elif stays:
                model.wake(outcome)
                log.info("%s version %d is in memory (%.2f s)", *load.key, monotonic() - started)
            else:
                model.versions[scanned.number] = self._dormant(outcome)
        await self._owner.publish(model)

    def evict(self, resident: Load) -> None:
        """It goes on serving, from its compiled layer, which stays open."""
        model = self._owner.models[resident.model]
        self._held.take(resident)
        model.evict(self._dormant(resident))
        self._owner.publish_soon(model)
        log.info("%s version %d is evicted", *resident.key)

    async def _attempt(
        self, model: ManagedModel, load: Load, is_admitted: bool = False
    ) -> Load | Obstacle:
        """Only a load shows how large its parameters are."""
        if misfit := self.residency.misfit(load):
            return misfit
        async with contextlib.nullcontext() if is_admitted else self.residency.room_for(load):
            outcome = await self._loading.attempt(model, load)
        return (isinstance(outcome, Load) and self.residency.misfit(outcome)) or outcome

    def _can_stay_unopened(self, model: ManagedModel, scanned: ScannedVersion) -> bool:
        """Not if it is to replace a version that could go on serving, or to join a rollout."""
        is_update = not self._loading.is_starting and model.versions.keys() - {scanned.number}
        if is_update or any(each.result for each in model.versions.values()):
            return False
        if model.scanned is not None and model.scanned.settings.named_versions:
            return False
        return not (self._loading.may_clash(model.name) or _hints_at_task(model.name, scanned))

    def _dormant(self, load: Load) -> Load:
        """Each worker takes it up at the next publication, as it would after a restart."""
        return replace(load, id=next(self._loading.ids), is_dormant=True, is_trial=False)

    def _note_failure(self, model: ManagedModel, dormant: Load, obstacle: Obstacle) -> None:
        """What has loaded before, or lacks only memory, is tried again at a later call."""
        is_short = obstacle.reason.startswith(NO_MEMORY)
        model.failed_wakes += not is_short
        if is_short or (dormant.result and model.failed_wakes < _MOST_FAILED_WAKES):
            model.report(f"{model.name} version {dormant.scanned.number}", obstacle)
            reason = f"model '{model.name}' cannot load: {obstacle.reason}"
            self._workers.refuse(dormant.key, reason)
        else:
            self.give_up(dormant, obstacle)


def _hints_at_task(model: str, scanned: ScannedVersion) -> bool:
    """Routes, and `ocr`, find their models by task, so such a one must be opened at once."""
    files = (Path(path).name for path, *_ in scanned.fingerprint)
    folder = scanned.path.parent if is_version(scanned.path.name) else scanned.path
    return may_have_task(scanned.settings.task, f"{model} {folder.name}", files)
