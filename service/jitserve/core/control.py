"""What a worker asks of the supervisor, which alone changes what is served."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from jitserve.core.crashes import Crash


@dataclass(frozen=True)
class OnDisk:
    """A model as the served paths hold it now."""

    versions: tuple[int, ...]
    problem: str | None


@dataclass(frozen=True)
class Verdict:
    """A canary has passed one of its guard's bounds."""

    model: str
    version: int
    routing_id: int
    reason: str


class Control(Protocol):
    """A change has reached every worker when its method returns."""

    async def load(self, model: str) -> None: ...

    async def unload(self, model: str) -> None: ...

    async def drop_scratch(self, model: str) -> None: ...

    async def on_disk(self) -> Mapping[str, OnDisk]: ...

    def report_crash(self, crash: Crash) -> None:
        """Of a process that a worker has started. It does not wait for the effect."""

    def report_demand(self) -> None:
        """A call waits for a dormant version. It does not wait for the effect."""

    def report_verdict(self, verdict: Verdict) -> None:
        """It does not wait for the effect."""
