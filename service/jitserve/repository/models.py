"""What the supervisor knows of one model."""

import asyncio
from dataclasses import dataclass, field

from jitserve.core.snapshot import ModelStatus
from jitserve.repository.loads import Load
from jitserve.repository.scan import ModelSource, VersionSource


@dataclass(frozen=True)
class Failure:
    source: VersionSource
    reason: str


@dataclass(eq=False)
class ManagedModel:
    name: str
    source: ModelSource | None = None
    versions: dict[int, Load] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    required: bool = False
    """Whether readiness waits for it: it was found at start-up and has not served yet."""
    unloaded: bool = False
    loading_version: int | None = None
    loads: dict[str, int] = field(default_factory=lambda: {"ok": 0, "failed": 0})
    changes: int = 0
    """How many are under way or waiting. They take turns by `lock`."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def is_changing(self) -> bool:
        return self.changes > 0

    @property
    def status(self) -> ModelStatus:
        source = self.source
        pinned = set(source.settings.versions or ()) - set(source.versions) if source else ()
        return ModelStatus(
            self.name,
            {number: load.id for number, load in self.versions.items()},
            {number: failure.reason for number, failure in self.failures.items()},
            missing=tuple(sorted(pinned)),
            problem=source.problem if source else None,
            loading=self.is_changing,
            loading_version=self.loading_version,
            unloaded=self.unloaded,
            loads=dict(self.loads),
        )

    def fail(self, source: VersionSource, reason: str) -> None:
        self.failures[source.number] = Failure(source, reason)
        self.loads["failed"] += 1
