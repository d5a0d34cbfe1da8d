"""The whole server at a glance. It costs a small part of a scrape, so a page may poll it."""

from dataclasses import dataclass

from jitserve.core.servable import Servable
from jitserve.core.served import Model, ServedVersion
from jitserve.telemetry.rollouts import RolloutReport, rollout_report


@dataclass
class FunctionSummary:
    """Counted since its version was loaded, over all devices and workers."""

    version: str
    name: str
    calls: int
    errors: int
    """Calls that did not succeed, unless their callers left."""
    latency_counts: list[int]
    """Successful calls in each bucket. The last bucket has no bound."""
    queue_depth: int


@dataclass
class ModelSummary:
    name: str
    state: str
    errors: list[str]
    task: str | None
    task_refusal: str | None
    """Why it has none, although its files ask for one."""
    versions: list[str]
    resident_versions: list[str]
    """Those in memory. Under `--model-memory`, a call loads the others."""
    loads: int
    """When it changes, so may the model's functions."""
    devices: list[str]
    parameter_bytes: int
    """Of the versions in memory."""
    scratch_bytes: int
    functions: list[FunctionSummary]
    rollout: RolloutReport | None
    """Only if it has several versions, or waits for one."""


def summarise(model: Model) -> ModelSummary:
    versions = [version for _, version in sorted(model.versions.items())]
    resident = [version for version in versions if version.dormancy is None]
    functions = [(version, each) for version in versions for each in version.functions.values()]
    pools = [pool for _, function in functions for pool in function.pools]
    return ModelSummary(
        name=model.name,
        state=model.state,
        errors=model.problems,
        task=model.task,
        task_refusal=versions[-1].task_refusal if versions else None,
        versions=model.version_names,
        resident_versions=[version.name for version in resident],
        loads=sum(model.status.loads.values()),
        devices=list(dict.fromkeys(pool.device for pool in pools if pool.is_device)),
        parameter_bytes=sum(version.parameter_bytes for version in resident),
        scratch_bytes=int(sum(pool.statistics.scratch_bytes for pool in pools)),
        functions=[_function(*pair) for pair in functions],
        rollout=rollout_report(model) if len(versions) > 1 or model.status.awaited else None,
    )


def _function(version: ServedVersion, function: Servable) -> FunctionSummary:
    parts = function.statistics.values()
    outcomes = [part.outcomes for part in parts]
    calls = sum(sum(each.values()) for each in outcomes)
    errors = calls - sum(each["ok"] + each["cancelled"] for each in outcomes)
    buckets = zip(*(part.seconds.read()[0] for part in parts), strict=True)
    counts = [int(sum(bucket)) for bucket in buckets]
    depth = int(function.queue.depth)
    return FunctionSummary(version.name, function.name, int(calls), int(errors), counts, depth)
