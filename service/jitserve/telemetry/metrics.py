"""Prometheus metrics, read at each scrape from the numbers that all workers share.

So a request pays for no lock, and only what is being served has series.
"""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from jitserve.core.catalog import Catalog
from jitserve.core.sequences.steps import Sequences
from jitserve.core.servable import Servable
from jitserve.scheduling.memory import Memory
from jitserve.scheduling.statistics import Histogram
from jitserve.telemetry.memory import memory_metrics
from jitserve.telemetry.processes import process_metrics
from jitserve.telemetry.rollouts import shadow_report
from jitserve.telemetry.sequences import sequence_metrics

_VERSION = ("model", "version")
_LABELS = (*_VERSION, "function", "device")


async def metrics_text(
    catalog: Catalog, memory: Memory, sequences: Sequences, model_memory: int | None
) -> bytes:
    """The catalog is read on the event loop, which owns it, and formatted off it."""
    metrics = metric_families(catalog, memory, sequences, model_memory)
    return await asyncio.to_thread(generate_latest, _Collected(metrics))


def metric_families(
    catalog: Catalog, memory: Memory, sequences: Sequences, model_memory: int | None
) -> list[Metric]:
    ready = _gauge("ready", "Whether the server is ready.", (), catalog.ready)
    metrics = [ready, *_calls(catalog), *_pools(catalog), *_models(catalog)]
    metrics += [_python_restarts(catalog), *_routing(catalog), *_shadows(catalog)]
    metrics += _residency(catalog, model_memory) if model_memory else ()
    metrics += process_metrics(catalog.snapshot.processes)
    metrics += memory_metrics(memory)
    metrics += sequence_metrics(catalog, sequences)
    return metrics


class _Collected(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _functions(catalog: Catalog) -> Iterator[tuple[list[str], Servable]]:
    """A version that is held for its sequences shows too, unless it has been loaded again."""
    versions = {(each.model, each.name): each for each in (*catalog.held(), *catalog.versions())}
    for version in versions.values():
        for function in version.functions.values():
            yield [version.model, version.name, function.name], function


def _calls(catalog: Catalog) -> Iterator[Metric]:
    calls = _counter("calls", "Calls, by how they ended.", (*_LABELS, "outcome"))
    seconds = _histogram("request_seconds", "A successful call, from first byte to reply.")
    depth = _gauge("queue_depth", "Calls that are waiting.")
    size = _gauge("queue_bytes", "Bytes of tensors that are waiting.")
    quarantined = _gauge("quarantined", "Whether the function is refused for crashing.")
    for labels, function in _functions(catalog):
        quarantined.add_metric([*labels, function.devices], function.quarantine is not None)
        depth.add_metric([*labels, function.devices], function.queue.depth)
        size.add_metric([*labels, function.devices], function.queue.nbytes)
        for device, statistics in function.statistics.items():
            _add(seconds, [*labels, device], statistics.seconds)
            for outcome, count in statistics.outcomes.items():
                calls.add_metric([*labels, device, outcome], count)
    yield from (calls, seconds, depth, size, quarantined)


def _pools(catalog: Catalog) -> Iterator[Metric]:
    queue = _histogram("queue_seconds", "Time that a call waited for an engine.")
    compute = _histogram("compute_seconds", "Time that a run took.")
    rows = _histogram("batch_size", "Rows in a run; 1 if it does not batch.")
    engines = _gauge("engines", "Engine clones in the pool.")
    busy = _gauge("engines_busy", "Engine clones that are running.")
    usable = _gauge("device_up", "Whether the device is in the rotation.")
    scratch = _gauge("scratch_bytes", "Working memory kept between runs.")
    drops = _counter("scratch_drops", "Times that scratch was given back.", (*_LABELS, "cause"))
    for function_labels, function in _functions(catalog):
        for pool in function.pools:
            labels = [*function_labels, pool.device]
            _add(queue, labels, pool.statistics.queue_seconds)
            _add(compute, labels, pool.statistics.compute_seconds)
            _add(rows, labels, pool.statistics.batch_rows)
            engines.add_metric(labels, pool.size)
            busy.add_metric(labels, min(pool.slots.busy, pool.size))  # A claim may be withdrawn.
            usable.add_metric(labels, pool.failure is None)
            scratch.add_metric(labels, pool.statistics.scratch_bytes)
            for cause, count in pool.statistics.scratch_drops.read().items():
                drops.add_metric([*labels, cause], count)
    yield from (queue, compute, rows, engines, busy, usable, scratch, drops)


def _models(catalog: Catalog) -> Iterator[Metric]:
    ready = _gauge("model_ready", "Whether the model serves.", ["model"])
    loads = _counter("loads", "Loads of a version, by how they ended.", ["model", "outcome"])
    seconds = _gauge("load_seconds", "Time that loading the function's version took.")
    failed = _gauge("load_failed", "A version that cannot load now.", ["model", "version", "cause"])
    for model in catalog.models.values():
        ready.add_metric([model.name], model.ready)
        for outcome, count in model.status.loads.items():
            loads.add_metric([model.name, outcome], count)
        for version in model.versions.values():
            for function in version.functions.values():
                labels = [model.name, version.name, function.name, function.devices]
                seconds.add_metric(labels, version.load_seconds)
        for number, reason in model.status.failures.items():
            failed.add_metric([model.name, str(number), reason[:200]], 1)
        if model.status.problem is not None:
            failed.add_metric([model.name, "", model.status.problem[:200]], 1)
    yield from (ready, loads, seconds, failed)


def _routing(catalog: Catalog) -> Iterator[Metric]:
    shares = _gauge("traffic_share", "Its part of unversioned calls, 0 to 1.", _VERSION)
    labels = _gauge("version_label", "1 for each of its labels.", (*_VERSION, "label"))
    tripped = _gauge("guard_tripped", "Whether the guard took its traffic away.", _VERSION)
    held = _gauge("routing_held", "Whether its settings wait for a version.", ["model"])
    for model in catalog.models.values():
        held.add_metric([model.name], bool(model.status.awaited))
        for number, share in model.routing.shares.items():
            shares.add_metric([model.name, str(number)], share / 100)
            if model.routing.guard is not None:
                tripped.add_metric([model.name, str(number)], number in model.status.withdrawn)
        for label, number in model.routing.labels.items():
            labels.add_metric([model.name, str(number), label], 1)
    yield from (shares, labels, tripped, held)


def _shadows(catalog: Catalog) -> Iterator[Metric]:
    calls = _counter("shadow_calls", "Copies of calls, by how they ended.", (*_VERSION, "outcome"))
    seconds = _histogram("shadow_seconds", "Time that a shadow took to answer.", _VERSION)
    agreement = _gauge("shadow_agreement", "The part of its answers that agreed.", _VERSION)
    largest = _gauge("shadow_largest_difference", "Between two finite numbers.", _VERSION)
    for version in filter(None, (model.shadow for model in catalog.models.values())):
        labels, statistics = [version.model, version.name], version.shadow_statistics
        for outcome, count in statistics.outcomes.read().items():
            calls.add_metric([*labels, outcome], count)
        _add(seconds, labels, statistics.seconds)
        largest.add_metric(labels, statistics.largest_difference)
        if (share := shadow_report(version).agreement) is not None:
            agreement.add_metric(labels, share)
    yield from (calls, seconds, agreement, largest)


def _residency(catalog: Catalog, budget: int) -> Iterator[Metric]:
    resident = _gauge("model_resident", "Whether the version is in memory.", _VERSION)
    evictions = _counter("evictions", "Times that a version left memory.", ["model"])
    waiting = _gauge("load_queue_depth", "Calls that wait for the model to load.", ["model"])
    for model in catalog.models.values():
        evictions.add_metric([model.name], model.status.evictions)
        dormant = next(filter(None, (each.dormancy for each in model.versions.values())), None)
        waiting.add_metric([model.name], dormant.waiting.totals()[0] if dormant else 0)
        for version in model.versions.values():
            resident.add_metric([model.name, version.name], version.dormancy is None)
    used = sum(model.status.resident_bytes for model in catalog.models.values())
    yield _gauge("model_memory_bytes", "What the versions in memory count for.", (), used)
    yield _gauge("model_memory_limit_bytes", "The budget of --model-memory.", (), budget)
    yield from (resident, evictions, waiting)


def _python_restarts(catalog: Catalog) -> Metric:
    text = "Processes of users' Python that were replaced."
    restarts = _counter("python_restarts", text, ["model", "version", "cause"])
    for version in catalog.versions():
        if version.python_restarts is not None:
            for cause, count in version.python_restarts.read().items():
                restarts.add_metric([version.model, version.name, cause], count)
    return restarts


def _gauge(
    name: str, text: str, labels: Sequence[str] = _LABELS, value: float | None = None
) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"jitserve_{name}", text, value, labels or None)


def _counter(name: str, text: str, labels: Sequence[str]) -> CounterMetricFamily:
    return CounterMetricFamily(f"jitserve_{name}", text, labels=labels)


def _histogram(name: str, text: str, labels: Sequence[str] = _LABELS) -> HistogramMetricFamily:
    return HistogramMetricFamily(f"jitserve_{name}", text, labels=labels)


def _add(family: HistogramMetricFamily, labels: Sequence[str], histogram: Histogram) -> None:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    counts, total = histogram.read()
    family.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), total)
