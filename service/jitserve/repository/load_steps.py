"""Carries out one load: in its turn, in the workers, and with the checks that follow."""

import itertools
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from time import monotonic
from typing import Protocol

from jitserve.core.demands import Usage, VersionKey
from jitserve.core.target import splits
from jitserve.output.progress import showing_progress
from jitserve.repository import copies
from jitserve.repository.load_turns import LoadTurns
from jitserve.repository.loads import Load
from jitserve.repository.models import ManagedModel
from jitserve.repository.scanning.scan import Obstacle, ScannedVersion
from jitserve.system.background import in_daemon_thread
from jitserve.system.shared_files import shared_file
from jitserve_engines.errors import Error, LoadError

log = logging.getLogger(__name__)

_ROUTE = "stats"

Publish = Callable[[ManagedModel], Awaitable[None]]
"""Takes a model that has changed, and returns once every worker knows."""


class Workers(Protocol):
    async def load(self, load: Load) -> Load:
        """Have every worker load it, and return it with its result. Raises `Error`."""

    async def publish(self) -> None:
        """Returns once every worker follows the repository's snapshot."""

    def has_sequences(self, load_id: int) -> bool: ...

    async def usage(self) -> Sequence[Usage]: ...

    def refuse(self, version: VersionKey, reason: str) -> None:
        """Fail the calls that wait for a dormant version."""


class LoadSteps:
    """Use it only on the supervisor's event loop."""

    def __init__(
        self, models: Mapping[str, ManagedModel], workers: Workers, publish: Publish
    ) -> None:
        self.ids = itertools.count(1)
        self.pending: set[int] = set()
        """The ids of the loads that are under way."""
        self.is_starting = True
        """Until every model that was found at start-up has been tried."""
        self._models = models
        self._workers = workers
        self._publish = publish
        self._turns = LoadTurns()

    async def attempt(self, model: ManagedModel, load: Load) -> Load | Obstacle:
        """It gets a new id. The workers free it at the next snapshot, unless it serves by then.

        Files that have been opened before are not looked at again.
        """
        load, is_new = replace(load, id=next(self.ids)), load.result is None
        try:
            async with self._turns.take(load):
                load = await self._in_workers(model, load)
            if is_new and (change := await self._change_in(load.scanned)):
                return change
            self._check_names(load)
            return replace(load, ended_at=monotonic())
        except (Error, OSError) as error:
            change = await self._change_in(load.scanned) if is_new else None
            return change or Obstacle(str(error))
        finally:
            self.pending.discard(load.id)
            model.loading_version = None

    def may_clash(self, name: str) -> bool:
        """Whether a load of that model might be refused for its name, or have another refused."""
        return name == _ROUTE or bool(self._namesakes(name))

    async def _in_workers(self, model: ManagedModel, load: Load) -> Load:
        what = "opening" if load.is_trial else "loading"
        log.info("%s %s version %d from %s", what, *load.key, load.scanned.path)
        model.loading_version = load.scanned.number
        self.pending.add(load.id)
        await self._publish(model)
        with showing_progress(f"{what} {load.model} version {load.scanned.number}"):
            return await self._workers.load(replace(load, table=load.table or shared_file()))

    async def _change_in(self, scanned: ScannedVersion) -> Obstacle | None:
        """At start-up there is no other version to keep, so an unrelated file must not count."""
        any_file = not self.is_starting
        return await in_daemon_thread(copies.change_during_load, scanned, any_file=any_file)

    def _namesakes(self, name: str) -> list[ManagedModel]:
        """Those whose name may also be that of a function of this model, or the reverse."""
        start = f"{name}."
        longer = [other for other in self._models if other.startswith(start)]
        shorter = [other for other, _ in splits(name) if other in self._models]
        return [self._models[other] for other in (*longer, *shorter)]

    def _check_names(self, load: Load) -> None:
        """V2 must be able to tell every model and function apart."""
        if load.model == _ROUTE:
            raise LoadError(f"the name '{_ROUTE}' is a V2 route. Rename it, or use NAME=PATH.")
        for other in (v for each in self._namesakes(load.model) for v in each.versions.values()):
            for first, second in ((load, other), (other, load)):
                model, function = second.model, first.model.removeprefix(f"{second.model}.")
                if function != first.model and function in second.functions:
                    raise LoadError(
                        f"'{first.model}' would name both a model and function '{function}' of "
                        f"model '{model}'. Rename one of the models."
                    )
