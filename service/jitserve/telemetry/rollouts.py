"""How a model's calls are shared among its versions, and how each of them does."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate

from jitserve.core.routing import Bounds
from jitserve.core.served import Model, ServedVersion
from jitserve.scheduling.statistics import SECONDS, Histogram


@dataclass
class Latency:
    """Of the calls that succeeded, in seconds. Percentiles are estimated from the histogram."""

    mean: float
    p50: float
    p95: float
    p99: float


@dataclass
class VersionReport:
    """Since it was loaded, over all its functions and all workers."""

    calls: int
    errors: int
    """Calls that did not succeed, unless their callers left."""
    outcomes: dict[str, int]
    latency: Latency | None


@dataclass
class ShadowReport:
    version: str
    calls: int
    """Those that it was given, which the shed ones were not."""
    agreed: int
    differed: int
    errors: int
    shed: int
    agreement: float | None
    """The share of its answers that agreed."""
    largest_difference: float
    latency: Latency | None


@dataclass
class RolloutReport:
    traffic: dict[str, float]
    """Each version's percentage of the calls that name none, as it is now."""
    labels: dict[str, str]
    shadow: ShadowReport | None
    guard: Bounds | None
    withdrawn: dict[str, str]
    """Why the guard took each canary's traffic away."""
    waits_for: list[str]
    """The versions that must load before the settings replace this routing."""
    versions: dict[str, VersionReport]


def rollout_report(model: Model) -> RolloutReport:
    routing, status = model.routing, model.status
    return RolloutReport(
        {str(number): share for number, share in sorted(routing.shares.items())},
        {label: str(number) for label, number in routing.labels.items()},
        None if model.shadow is None else shadow_report(model.shadow),
        routing.guard,
        {str(number): reason for number, reason in status.withdrawn.items()},
        list(map(str, status.awaited)),
        {each.name: _version_report(each) for _, each in sorted(model.versions.items())},
    )


def shadow_report(version: ServedVersion) -> ShadowReport:
    statistics = version.shadow_statistics
    counts = {outcome: int(count) for outcome, count in statistics.outcomes.read().items()}
    agreed, differed, shed = map(counts.pop, ("agreed", "differed", "shed"))
    answers, errors = agreed + differed, sum(counts.values())
    return ShadowReport(
        version.name,
        answers + errors,
        agreed,
        differed,
        errors,
        shed,
        agreed / answers if answers else None,
        statistics.largest_difference,
        _latency([statistics.seconds]),
    )


def _version_report(version: ServedVersion) -> VersionReport:
    parts = [part for each in version.functions.values() for part in each.statistics.values()]
    outcomes: Counter[str] = Counter()
    for part in parts:
        outcomes.update({outcome: int(count) for outcome, count in part.outcomes.items()})
    errors = outcomes.total() - outcomes["ok"] - outcomes["cancelled"]
    latency = _latency(part.seconds for part in parts)
    return VersionReport(outcomes.total(), errors, dict(outcomes), latency)


def _latency(histograms: Iterable[Histogram]) -> Latency | None:
    readings = [each.read() for each in histograms]
    counts = [sum(each) for each in zip(*(buckets for buckets, _ in readings), strict=True)]
    if not any(counts):
        return None
    mean = sum(total for _, total in readings) / sum(counts)
    return Latency(mean, *(_quantile(counts, share) for share in (0.5, 0.95, 0.99)))


def _quantile(counts: list[float], share: float) -> float:
    """As Prometheus has it: evenly spread within a bucket, and never past the last bound."""
    rank, edges = share * sum(counts), (0, *SECONDS, SECONDS[-1])
    bucket, up_to = next(each for each in enumerate(accumulate(counts)) if each[1] >= rank)
    low, high = edges[bucket : bucket + 2]
    return high - (high - low) * (up_to - rank) / counts[bucket]
