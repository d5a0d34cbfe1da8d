"""What one worker serves, found by name."""

import asyncio
from collections.abc import Iterator, Mapping
from itertools import product

from jitserve.core.draining import drain
from jitserve.core.servable import Servable
from jitserve.core.served import Model, ServedVersion
from jitserve.core.snapshot import ModelStatus, Snapshot
from jitserve.core.target import Target, splits
from jitserve.scheduling.running import Work
from jitserve.wire.quoting import not_found
from jitserve_engines.errors import NotFoundError, UnavailableError


class Catalog:
    """It follows the supervisor's snapshots."""

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.models: dict[str, Model] = {}
        self.stopping = False
        self._loaded: dict[int, ServedVersion] = {}  # By the id of their load.
        self._resolved: dict[Target, tuple[ServedVersion, Servable | None]] = {}
        self.draining: dict[int, asyncio.Task[None]] = {}
        """For the loads that no longer serve, until their memory is freed."""

    @property
    def live(self) -> bool:
        return all(version.has_devices for version in self.versions())

    @property
    def ready(self) -> bool:
        """Whether every model found at start-up has loaded, and something is being served."""
        return self.snapshot.complete and not self.stopping and self.live and any(self.versions())

    def versions(self) -> Iterator[ServedVersion]:
        for model in self.models.values():
            yield from model.versions.values()

    def model(self, name: str) -> Model:
        if name in self.models:
            return self.models[name]
        if not self.snapshot.started and not self.models:
            raise UnavailableError("the server is starting. Try again shortly.")
        if why := self.snapshot.absent.get(name):
            raise NotFoundError(why)
        raise not_found("there is no model", name, sorted(self.models))

    def resolve(
        self, target: Target, headers: Mapping[bytes, bytes] | None = None
    ) -> tuple[ServedVersion, Servable | None]:
        """The function is None if the target leaves it to the body, or the version is unopened."""
        if (found := self._resolved.get(target)) is not None:
            return found
        if target.is_dotted:
            model, name = self.split_name(target.model)
        elif target.task is not None:
            model, name = self._model_for(target.task, target.model), target.function
        else:
            model, name = self.model(target.model), target.function
        version = model.choose(target.version, headers)
        is_named = (name is not None or target.is_dotted) and version.is_opened
        found = version, version.function(name) if is_named else None
        lasting = (version.name, *model.routing.labels)  # A number has endless spellings.
        if target.version in lasting or (target.version is None and not model.is_split):
            self._resolved[target] = found
        return found

    def resolve_held(self, target: Target) -> tuple[ServedVersion, Servable] | None:
        """Among the versions that serve only their sequences, for what `resolve` does not find."""
        readings = [(target.model, target.function or "forward")]
        readings += splits(target.model) if target.is_dotted else ()
        for version, (model, name) in product(self.held(), readings):
            if version.model == model and model in self.models and name in version.functions:
                return version, version.functions[name]
        return None

    def held(self) -> Iterator[ServedVersion]:
        return map(self._loaded.__getitem__, self.snapshot.held)

    def loaded(self, load_id: int) -> ServedVersion | None:
        return self._loaded.get(load_id)

    def serves(self, version: ServedVersion) -> bool:
        model = self.models.get(version.model)
        return model is not None and version in model.versions.values()

    def stateful_functions(self, model: str) -> set[str]:
        """In any of its versions."""
        versions = (each for each in self._loaded.values() if each.model == model)
        return {each.name for v in versions for each in v.signatures.values() if each.state}

    def split_name(self, name: str) -> tuple[Model, str | None]:
        """V2 calls function `f` of model `m` by the name `m.f`."""
        exact = self.models.get(name)
        if exact is not None and exact.versions:
            return exact, None
        for model, function in splits(name):
            if model in self.models and (exact is None or self._serves(model, function)):
                return self.models[model], function
        return self.model(name), None

    def add(self, load_id: int, version: ServedVersion, first_id: int | None = None) -> None:
        """Keep a version that has loaded. It serves once a snapshot names it."""
        self._loaded[load_id], version.load_id = version, load_id
        for function in version.functions.values():
            function.tag = Work(first_id or load_id, version.model, version.name, function.name).tag

    def apply(self, snapshot: Snapshot) -> None:
        """Swap to the versions that it names, all of which must have been added."""
        self.snapshot = snapshot
        self._resolved.clear()
        self.models = {name: self._model_with(status) for name, status in snapshot.models.items()}
        reasons = {work.tag: reason for work, reason in snapshot.quarantines.items()}
        for version in self._loaded.values():
            for function in version.functions.values():
                function.quarantine = reasons.get(function.tag)
        for load_id in self._loaded.keys() - snapshot.load_ids:
            self._let_go(load_id)

    def _model_with(self, status: ModelStatus) -> Model:
        if (known := self.models.get(status.name)) is not None and known.status is status:
            return known
        return Model(status, {n: self._loaded[load] for n, load in status.versions.items()})

    def _let_go(self, load_id: int) -> None:
        if (version := self._loaded.pop(load_id)).dormancy is None:
            task = self.draining[load_id] = asyncio.create_task(drain([version]))
            task.add_done_callback(lambda _: self.draining.pop(load_id, None))

    def _model_for(self, task: str, name: str) -> Model:
        able = sorted(each.name for each in self.models.values() if each.task == task)
        named = self.models.get(name)
        # One that is not ready, or whose task was refused, goes on to say why.
        if named is not None and (name in able or named.version().task_refusal):
            return named
        if not self.snapshot.started:  # Another model with this task may be yet to load.
            raise UnavailableError("the server is starting. Try again shortly.")
        if name:
            raise not_found(f"there is no {task} model", name, able)
        # A classifier that is a part of OCR answers only where there is no other.
        able = [each for each in able if self.models[each].version().role is None] or able
        if len(able) == 1:
            return self.models[able[0]]
        if able:
            raise NotFoundError(
                f"several models have the task '{task}': {', '.join(able)}. Name one as 'model' "
                "or, where the body has no such field, put /v1/models/NAME before the path."
            )
        if task in self.snapshot.absent:
            raise NotFoundError(self.snapshot.absent[task])
        refused = [each for each in self.versions() if each.task_refusal][:2]
        why = " ".join(f"{each.model} has no task, because {each.task_refusal}" for each in refused)
        raise NotFoundError(f"no model has the task '{task}'. {why or '/health lists the models.'}")

    def _serves(self, model: str, function: str) -> bool:
        """A model that was refused for its name must not hide the function that has it."""
        return any(function in each.functions for each in self.models[model].versions.values())
