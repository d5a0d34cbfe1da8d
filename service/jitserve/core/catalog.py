"""What one worker serves: models, their versions and their functions, found by name."""

import asyncio
import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple

from jitserve.background import in_daemon_thread
from jitserve.core.routing import KEY_HEADER, Split
from jitserve.core.servable import Servable
from jitserve.core.snapshot import ModelStatus, Snapshot
from jitserve.scheduling.running import Work
from jitserve.scheduling.shared import Cells, Table
from jitserve.scheduling.statistics import GUARD_COUNTS, Counter, ShadowStatistics
from jitserve.wire.quoting import not_found
from jitserve.wire.signature import Signature, attribute_named
from jitserve_engines.errors import NotFoundError, UnavailableError
from jitserve_engines.runtime.memory import release_heap
from jitserve_engines.tensors.signature import Attribute

_DRAIN_POLL_SECONDS = 0.05


class Target(NamedTuple):
    """What a caller asks for by name."""

    model: str
    version: str | None = None
    """Its number or a label."""
    function: str | None = None
    """None if `model` includes it, or if it is known only once the inputs are."""
    is_dotted: bool = False
    """Whether `model` is `m.f` for a function, or `m` alone for `forward`, as in V2."""
    task: str | None = None
    """What the model must be able to do. `model` may then be empty, for the only one that can."""


class Dormancy(NamedTuple):
    """What calls go by while they wait for a version to load."""

    waiting: Cells
    """How many do in all workers, and their bytes."""
    timeout: float
    timeouts: Mapping[str, float]
    """Of the functions that have their own."""

    def timeout_for(self, target: Target) -> float:
        name = target.model.rpartition(".")[2] if target.is_dotted else target.function
        return self.timeouts.get(name or "", self.timeouts.get("forward", self.timeout))


@dataclass(eq=False)
class ServedVersion:
    model: str
    name: str
    folder: Path
    table: Table
    """Where all workers count for it."""
    platform: str = "python"
    """Or that of its layer, if it has one."""
    attributes: Sequence[Attribute] = ()
    task: str | None = None
    role: str | None = None
    """Which part of another model it can be."""
    task_steps: object = None
    """For the tasks of other models, of which it is a part."""
    task_refusal: str | None = None
    """Why it has no task, although its files ask for one."""
    parameter_bytes: int = 0
    load_seconds: float = 0.0
    functions: dict[str, Servable] = field(default_factory=dict)
    signatures: dict[str, Signature] = field(default_factory=dict)
    on_close: list[Callable[[], None]] = field(default_factory=list)
    """Called off the event loop, once it has drained."""
    python_restarts: Counter | None = None
    """Of the processes of its `functions.py`, if it has one."""
    dormancy: Dormancy | None = None
    """Set if it is not in memory. Its functions then only describe those that a call will load."""
    load_id: int = 0
    leases: int = 0
    """Requests in progress. A version that was replaced is closed when the last has ended."""
    is_watched: bool = False
    """Whether a shadow or a guard follows its calls."""

    def __post_init__(self) -> None:
        self.uploads = self.table.gauges(4)
        self.shadow_statistics = ShadowStatistics(self.table)
        self.guarded_calls = Counter(GUARD_COUNTS, self.table)

    @property
    def is_opened(self) -> bool:
        """A dormant version has no functions until its files have once been read."""
        return self.dormancy is None or bool(self.functions)

    @property
    def has_devices(self) -> bool:
        functions = self.functions.values()
        return all(any(pool.failure is None for pool in each.pools) for each in functions)

    def add(self, function: Servable) -> None:
        self.functions[function.name] = function
        self.signatures[function.name] = function.signature

    def function(self, name: str | None) -> Servable:
        """None is what V2 means by a model's bare name."""
        if (found := self.functions.get(name or "forward")) is not None:
            return found
        known = [each if name else f"{self.model}.{each}" for each in self.functions]
        error = not_found(f"model '{self.model}' has no function", name or "forward", known)
        if self.task_refusal is not None:
            raise NotFoundError(f"{error} It has no task, because {self.task_refusal}")
        raise error

    def attribute(self, name: str) -> Attribute:
        return attribute_named(self.model, self.attributes, name)


class Model:
    def __init__(self, status: ModelStatus, versions: dict[int, ServedVersion]) -> None:
        self.name = status.name
        self.status = status
        self.versions = versions
        routing = self.routing = status.routing.without(status.withdrawn)
        self.shadow = None if routing.shadow is None else versions[routing.shadow]
        self._main = None if routing.main is None else versions[routing.main]
        self.is_split = sum(map(bool, routing.shares.values())) > 1
        self._split = Split(self.name, routing.shares) if self.is_split else None
        for version in versions.values():
            version.is_watched = self.shadow is not None or routing.guard is not None

    @property
    def ready(self) -> bool:
        return self._main is not None and self._main.has_devices

    @property
    def state(self) -> str:
        if self._main is not None:
            return "ready" if self.ready else "failed"
        return (
            "unloaded" if self.status.unloaded else "loading" if self.status.loading else "failed"
        )

    @property
    def version_names(self) -> list[str]:
        return [str(number) for number in sorted(self.versions)]

    @property
    def problems(self) -> list[str]:
        """All that is wrong with it now, even if it serves."""
        functions = [each for v in self.versions.values() for each in v.functions.values()]
        failures = {pool.device: pool.failure for each in functions for pool in each.pools}
        return [
            *self.status.problems,
            *(f"device {device}: {why}" for device, why in failures.items() if why),
            *(each.quarantine for each in functions if each.quarantine),
        ]

    @property
    def task(self) -> str | None:
        return self._main.task if self._main else None

    def version(self, name: str | None = None) -> ServedVersion:
        """The named version, or else the one with the most traffic."""
        if self._main is None:
            why = f": {' '.join(self.problems)}" if self.state == "failed" else "."
            raise UnavailableError(f"model '{self.name}' is not ready, it is {self.state}{why}")
        if name is None:
            return self._main
        number = self.number_of(name)
        for version in self.versions.values():
            if version.name == number:
                return version
        known = [*self.version_names, *self.routing.labels]
        raise not_found(f"model '{self.name}' does not serve version", name, known)

    def number_of(self, name: str) -> str:
        """The name of the version that a label or a number stands for."""
        return str(self.routing.labels.get(name, name)).lstrip("0") or "0"

    def choose(self, name: str | None, headers: Mapping[bytes, bytes] | None) -> ServedVersion:
        """The version that gets a call."""
        if name is not None or self._split is None:
            return self.version(name)
        return self.versions[self._split.choose(headers.get(KEY_HEADER) if headers else None)]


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
            task = self.draining[load_id] = asyncio.create_task(_drain([version]))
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


def splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to read it as `model.function`. Both may have dots, and the longer model wins."""
    model = name
    while "." in model:
        model = model.rpartition(".")[0]
        yield model, name[len(model) + 1 :]


async def _drain(holder: list[ServedVersion]) -> None:
    """Takes the version in a list, so that it can let go of the last reference."""
    while holder[0].leases or any(each.is_running for each in holder[0].functions.values()):
        await asyncio.sleep(_DRAIN_POLL_SECONDS)
    _close_functions(holder[0])
    await in_daemon_thread(_free, holder)


def _close_functions(version: ServedVersion) -> None:
    for function in version.functions.values():
        function.close()


def _free(holder: list[ServedVersion]) -> None:
    while holder[0].on_close:
        holder[0].on_close.pop()()
    holder.clear()
    gc.collect()
    release_heap()
