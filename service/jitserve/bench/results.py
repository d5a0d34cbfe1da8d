"""What a load test measured. `--json` writes these fields under these names."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Latency:
    """Of successful requests, in milliseconds."""

    min: float
    p50: float
    p95: float
    p99: float
    max: float
    mean: float


@dataclass(frozen=True)
class Moment:
    """The requests that ended in one slice of a step."""

    start: float
    seconds: float
    throughput: float
    errors: int
    latency_ms: Latency | None


@dataclass(frozen=True)
class LoadLevel:
    """A closed loop has a concurrency, and an open loop a rate."""

    concurrency: int | None = None
    rate: float | None = None

    def __str__(self) -> str:
        return f"concurrency {self.concurrency}" if self.rate is None else f"rate {self.rate:g}/s"


@dataclass(frozen=True)
class Step:
    concurrency: int | None
    rate: float | None
    seconds: float
    """How long requests were sent for."""
    requests: int
    successes: int
    throughput: float
    """Successes a second."""
    latency_ms: Latency | None
    errors: dict[str, int]
    error_examples: dict[str, str]
    generator_busy: float
    """The share of the time in which the generator worked, or waited for a core."""
    warnings: list[str]
    timeline: list[Moment]
    first_event_ms: Latency | None = None
    """For streams, as is the next."""
    between_events_ms: Latency | None = None
    server_queue_ms: float | None = None
    server_compute_ms: float | None = None
    held: bool | None = None
    """Whether it met the limit, if it was part of the search for the highest rate."""

    @property
    def load(self) -> LoadLevel:
        return LoadLevel(self.concurrency, self.rate)

    @property
    def error_rate(self) -> float:
        return (self.requests - self.successes) / max(self.requests, 1)


@dataclass
class Results:
    url: str
    model: str
    server: str | None
    started: str
    inputs: list[str]
    format: str
    request_bytes: int
    sequence_length: int = 0
    """Or 0 if the requests are in no sequences."""
    steps: list[Step] = field(default_factory=list)
    p99_limit_ms: float | None = None
    highest_rate: float | None = None
    interrupted: bool = False
    failures: list[str] = field(default_factory=list)
    """Why the test failed. Empty if it passed."""

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
