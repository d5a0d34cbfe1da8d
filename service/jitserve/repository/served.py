"""Models, versions and functions as they are being served."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jitserve.functions.code import Code
from jitserve.functions.engine import PythonEngine
from jitserve.repository.scan import ModelSource, VersionSource
from jitserve.scheduling.lane import Lane
from jitserve.scheduling.statistics import CallStatistics
from jitserve.signature import Signature, not_found
from jitserve_engines.errors import UnavailableError
from jitserve_engines.signature import Array, Attribute


class ServedFunction:
    def __init__(
        self, signature: Signature, lane: Lane, timeout: float, example: Sequence[Array] | None
    ) -> None:
        self.name = signature.name
        self.signature = signature
        self.lane = lane
        self.timeout = timeout
        self.example = example
        """Inputs that it is known to accept."""
        engine = lane.pools[0].engine
        self.python = engine if isinstance(engine, PythonEngine) else None
        self.devices = ",".join(pool.device for pool in lane.pools)
        labels = dict.fromkeys([*(pool.device for pool in lane.pools), self.devices])
        self.statistics = {label: CallStatistics() for label in labels}
        """By the device that ran a request, or by `devices` if none did."""


@dataclass(eq=False)
class ServedVersion:
    model: str
    source: VersionSource
    functions: Mapping[str, ServedFunction]
    attributes: Sequence[Attribute]
    platform: str
    parameter_bytes: int
    load_seconds: float
    code: Code | None = None
    leases: int = 0
    """Requests in progress. A version that was replaced is closed when the last has ended."""

    def __post_init__(self) -> None:
        self.name = str(self.source.number)
        self.signatures = {name: each.signature for name, each in self.functions.items()}

    @property
    def has_devices(self) -> bool:
        return all(function.lane.usable_pools for function in self.functions.values())

    def close(self) -> None:
        """End its Python threads and forget its modules. It may block."""
        for function in self.functions.values():
            if function.python is not None:
                function.lane.pools[0].workers.close()
        if self.code is not None:
            self.code.close()

    def function(self, name: str) -> ServedFunction:
        if name not in self.functions:
            raise not_found(f"model '{self.model}' has no function", name, list(self.functions))
        return self.functions[name]

    def attribute(self, name: str) -> Attribute:
        for attribute in self.attributes:
            if name in (attribute.name, attribute.full_name):
                return attribute
        names = [attribute.name for attribute in self.attributes]
        raise not_found(f"model '{self.model}' has no attribute", name, names)


@dataclass(frozen=True)
class Failure:
    source: VersionSource
    reason: str


@dataclass(eq=False)
class Model:
    name: str
    source: ModelSource | None = None
    versions: dict[int, ServedVersion] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    loading: bool = True
    unloaded: bool = False
    """Whether an operator took it out of service."""
    required: bool = False
    """Whether readiness waits for it: it was found at start-up and has not served yet."""
    loads: dict[str, int] = field(default_factory=lambda: {"ok": 0, "failed": 0})

    @property
    def ready(self) -> bool:
        return bool(self.versions) and self.version().has_devices

    @property
    def state(self) -> str:
        if self.versions:
            return "ready" if self.ready else "failed"
        return "unloaded" if self.unloaded else "loading" if self.loading else "failed"

    @property
    def version_names(self) -> list[str]:
        return [str(number) for number in sorted(self.versions)]

    @property
    def problems(self) -> list[str]:
        """All that is wrong with it now, even if it serves."""
        found = [f"version {n}: {each.reason}" for n, each in sorted(self.failures.items())]
        if self.source is not None:
            missing = set(self.source.settings.versions or ()) - set(self.source.versions)
            found += [f"version {n} is pinned, but has no folder." for n in sorted(missing)]
            found += filter(None, [self.source.problem])
        functions = (each for v in self.versions.values() for each in v.functions.values())
        pools = {pool.device: pool for function in functions for pool in function.lane.pools}
        failed = (pool for pool in pools.values() if pool.workers.failure)
        return found + [f"device {pool.device}: {pool.workers.failure}" for pool in failed]

    def version(self, name: str | None = None) -> ServedVersion:
        """The named version, or else the highest."""
        if not self.versions:
            why = f": {' '.join(self.problems)}" if self.state == "failed" else "."
            raise UnavailableError(f"model '{self.name}' is not ready, it is {self.state}{why}")
        if name is None:
            return self.versions[max(self.versions)]
        for version in self.versions.values():
            if version.name == (name.lstrip("0") or "0"):
                return version
        raise not_found(f"model '{self.name}' does not serve version", name, self.version_names)
