"""What the supervisor knows of one model."""

import asyncio
import logging
from dataclasses import dataclass, field

from jitserve.core.snapshot import ModelStatus
from jitserve.repository.loads import Load
from jitserve.repository.rollout import Rollout
from jitserve.repository.scanning.scan import Obstacle, ScannedModel, ScannedVersion

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    scanned: ScannedVersion
    obstacle: Obstacle


@dataclass(eq=False)
class ManagedModel:
    name: str
    scanned: ScannedModel | None = None
    versions: dict[int, Load] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    required: bool = False
    """Whether readiness waits for it: it was found at start-up and has not served yet."""
    unloaded: bool = False
    role: str | None = None
    """Which part of another model it is, or was when it last served."""
    lack: Obstacle | None = None
    """Which of its own parts does not serve."""
    loading_version: int | None = None
    loads: dict[str, int] = field(default_factory=lambda: {"ok": 0, "failed": 0})
    evictions: int = 0
    failed_wakes: int = 0
    """How many times in a row a dormant version that has served before could not load."""
    published: ModelStatus | None = None
    """Its status in the last snapshot, until it has changed."""
    changes: int = 0
    """How many are under way or waiting. They take turns by `lock`."""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self.rollout = Rollout(self.name)

    @property
    def failed_versions(self) -> list[ScannedVersion]:
        return [failure.scanned for failure in self.failures.values()]

    @property
    def is_changing(self) -> bool:
        return self.changes > 0

    @property
    def is_resident(self) -> bool:
        return not all(each.is_dormant for each in self.versions.values())

    @property
    def awaits_copy(self) -> bool:
        obstacles = [failure.obstacle for failure in self.failures.values()]
        if self.scanned is not None and self.scanned.obstacle is not None:
            obstacles.append(self.scanned.obstacle)
        return any(obstacle.will_pass for obstacle in obstacles)

    @property
    def status(self) -> ModelStatus:
        scanned = self.scanned
        pinned = set(scanned.settings.versions or ()) - set(scanned.versions) if scanned else ()
        obstacle = (scanned and scanned.obstacle) or self.lack
        return ModelStatus(
            self.name,
            {number: load.id for number, load in self.versions.items()},
            {number: failure.obstacle.reason for number, failure in self.failures.items()},
            missing=tuple(sorted(pinned)),
            problem=obstacle.reason if obstacle else None,
            loading=self.is_changing or self.awaits_copy or bool(self.lack and self.lack.will_pass),
            loading_version=self.loading_version,
            unloaded=self.unloaded,
            loads=dict(self.loads),
            evictions=self.evictions,
            routing=self.rollout.routing,
            routing_id=self.rollout.id,
            withdrawn=dict(self.rollout.withdrawn),
            awaited=self.rollout.awaited,
            routing_problem=self.rollout.problem,
        )

    def route(self, wanted: ScannedModel | None) -> None:
        """Bring the routing in line with what serves. Call it before a change is published."""
        loaded = {number: load.scanned for number, load in self.versions.items()}
        self.rollout.follow(wanted, loaded, self.failed_versions)
        if (main := self.rollout.routing.main) is not None:
            self.required = False
            if result := self.versions[main].result:
                self.role = result.role

    def fail(self, scanned: ScannedVersion, obstacle: Obstacle) -> None:
        self.failures[scanned.number] = Failure(scanned, obstacle)
        self.report(f"{self.name} version {scanned.number}", obstacle)

    def report(self, subject: str, obstacle: Obstacle) -> None:
        if obstacle.will_pass:
            log.warning("%s is %s", subject, obstacle.reason)
        else:
            self.loads["failed"] += 1
            log.error("%s cannot load: %s", subject, obstacle.reason)

    def add(self, load: Load) -> None:
        self.versions[load.scanned.number] = load
        self.rollout.note_load(load.scanned.number)
        self.loads["ok"] += not load.is_dormant

    def wake(self, resident: Load) -> None:
        """To routing it is the same version as the dormant one."""
        self.versions[resident.scanned.number] = resident
        self.loads["ok"] += 1
        self.failed_wakes = 0

    def evict(self, dormant: Load) -> None:
        self.versions[dormant.scanned.number] = dormant
        self.evictions += 1

    def retire(self, number: int) -> None:
        """A version that was held back for lacking this one's functions gets a new try."""
        del self.versions[number]
        self.failures = {
            other: failure
            for other, failure in self.failures.items()
            if failure.scanned.obstacle or not failure.obstacle.will_pass
        }
