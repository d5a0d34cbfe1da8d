"""What should be served now. The supervisor decides that, and sends it to every worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from jitserve.core.routing import Routing
from jitserve.scheduling.running import Work


@dataclass(frozen=True)
class ModelStatus:
    name: str
    versions: Mapping[int, int] = field(default_factory=dict)
    """For each version that serves, the id of the load that it came from."""
    failures: Mapping[int, str] = field(default_factory=dict)
    """Why each version that should serve cannot load."""
    missing: tuple[int, ...] = ()
    """Versions that are pinned, but have no folder."""
    problem: str | None = None
    """Why its versions cannot be listed."""
    loading: bool = False
    loading_version: int | None = None
    unloaded: bool = False
    """Whether an operator took it out of service."""
    loads: Mapping[str, int] = field(default_factory=dict)
    """How many loads ended `ok`, and how many `failed`."""
    evictions: int = 0
    resident_bytes: int = 0
    """What its versions in memory take of `--model-memory`."""
    routing: Routing = field(default_factory=Routing)
    """It names only versions that serve."""
    routing_id: int = 0
    withdrawn: Mapping[int, str] = field(default_factory=dict)
    """Why the guard took each canary's traffic away."""
    awaited: tuple[int, ...] = ()
    """Versions that must serve before its settings replace `routing`."""
    routing_problem: str | None = None

    @property
    def problems(self) -> list[str]:
        return [*self.load_problems, *self.withdrawn.values()]

    @property
    def load_problems(self) -> list[str]:
        """Why it is not served as its files say."""
        found = [f"version {n}: {reason}" for n, reason in sorted(self.failures.items())]
        found += [f"version {n} is pinned, but has no folder." for n in self.missing]
        return [*found, *filter(None, (self.problem, self.routing_problem))]


@dataclass(frozen=True)
class Processes:
    supervisor: int = 0
    workers: tuple[int, ...] = ()
    deaths: Mapping[str, int] = field(default_factory=dict)
    """How many workers have died, by their signal or exit code."""
    dead_cpu_seconds: float = 0.0
    crashes: Mapping[tuple[str, str, str], int] = field(default_factory=dict)
    """How many there were, by model, function and cause."""
    dropped_log_lines: int = 0


@dataclass(frozen=True)
class Snapshot:
    models: Mapping[str, ModelStatus] = field(default_factory=dict)
    pending: frozenset[int] = frozenset()
    """Loads that are under way. A worker keeps these, and frees any other that does not serve."""
    started: bool = False
    """Whether every model found at start-up has been tried."""
    complete: bool = False
    """Whether all of those have loaded, too."""
    unreadable: tuple[str, ...] = ()
    """Why each served path that cannot be read cannot."""
    failed_devices: Mapping[str, str] = field(default_factory=dict)
    quarantines: Mapping[Work, str] = field(default_factory=dict)
    """Why each function that is in quarantine is."""
    processes: Processes = field(default_factory=Processes)
    held: frozenset[int] = frozenset()
    """Loads that serve only the sequences which began on them."""
    absent: Mapping[str, str] = field(default_factory=dict)
    """Why each model is not served that callers would expect, though it has no folder."""

    @property
    def load_ids(self) -> set[int]:
        """All that a worker keeps."""
        serving = (load for each in self.models.values() for load in each.versions.values())
        return {*serving, *self.pending, *self.held}


@dataclass(frozen=True)
class Update:
    """A snapshot as it travels: without the models whose status the worker has already."""

    changed: Snapshot
    gone: frozenset[str]

    @classmethod
    def between(cls, before: Snapshot, after: Snapshot) -> "Update":
        known = before.models
        models = {name: each for name, each in after.models.items() if known.get(name) is not each}
        return cls(replace(after, models=models), frozenset(known.keys() - after.models.keys()))

    def applied_to(self, before: Snapshot) -> Snapshot:
        kept = {name: each for name, each in before.models.items() if name not in self.gone}
        return replace(self.changed, models={**kept, **self.changed.models})
