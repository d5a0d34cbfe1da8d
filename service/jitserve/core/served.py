"""A model and its versions, as one worker holds them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from jitserve.core.routing import KEY_HEADER, VERSION_HEADER, Split
from jitserve.core.servable import Servable
from jitserve.core.snapshot import ModelStatus
from jitserve.core.target import Target
from jitserve.scheduling.shared import Cells, Table
from jitserve.scheduling.statistics import GUARD_COUNTS, Counter, ShadowStatistics
from jitserve.wire.quoting import not_found
from jitserve.wire.signature import Signature, attribute_named
from jitserve_engines.errors import NotFoundError, UnavailableError
from jitserve_engines.tensors.signature import Attribute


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
        self.header = ((VERSION_HEADER, self.name.encode()),)
        """Names it in a reply."""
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
