"""Prometheus metrics, read from the live objects at each scrape.

So a request pays for no lock, and only what is being served has series.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from jitserve.repository.manager import Repository
from jitserve.repository.served import ServedFunction
from jitserve.scheduling.statistics import Histogram

_LABELS = ("model", "version", "function", "device")


def make_registry(repository: Repository) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_ServerCollector(repository))
    ProcessCollector(registry=registry)
    return registry


class _ServerCollector(Collector):
    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def collect(self) -> Iterator[Metric]:
        yield _gauge("ready", "Whether the server is ready.", (), self._repository.ready)
        yield from self._calls()
        yield from self._pools()
        yield from self._models()

    def _functions(self) -> Iterator[tuple[list[str], ServedFunction]]:
        for version in self._repository.versions():
            for function in version.functions.values():
                yield [version.model, version.name, function.name], function

    def _calls(self) -> Iterator[Metric]:
        calls = _counter("calls", "Calls, by how they ended.", (*_LABELS, "outcome"))
        seconds = _histogram("request_seconds", "Time to answer a successful call.")
        depth = _gauge("queue_depth", "Calls that are waiting.")
        size = _gauge("queue_bytes", "Bytes of tensors that are waiting.")
        for labels, function in self._functions():
            depth.add_metric([*labels, function.devices], len(function.lane.queue.calls))
            size.add_metric([*labels, function.devices], function.lane.queue.nbytes)
            for device, statistics in function.statistics.items():
                _add(seconds, [*labels, device], statistics.seconds)
                for outcome, count in statistics.outcomes.items():
                    calls.add_metric([*labels, device, outcome], count)
        yield from (calls, seconds, depth, size)

    def _pools(self) -> Iterator[Metric]:
        queue = _histogram("queue_seconds", "Time that a call waited for an engine.")
        compute = _histogram("compute_seconds", "Time that a run took.")
        rows = _histogram("batch_size", "Rows in a run.")
        engines = _gauge("engines", "Engine clones in the pool.")
        busy = _gauge("engines_busy", "Engine clones that are running.")
        usable = _gauge("device_up", "Whether the device is in the rotation.")
        scratch = _gauge("scratch_bytes", "Estimated working memory kept between runs.")
        drops = _counter("scratch_drops", "Times that it was given back.", (*_LABELS, "cause"))
        for function_labels, function in self._functions():
            for pool in function.lane.pools:
                labels = [*function_labels, pool.device]
                _add(queue, labels, pool.statistics.queue_seconds)
                _add(compute, labels, pool.statistics.compute_seconds)
                _add(rows, labels, pool.statistics.batch_rows)
                engines.add_metric(labels, pool.size)
                busy.add_metric(labels, pool.busy)
                usable.add_metric(labels, pool.workers.failure is None)
                scratch.add_metric(labels, pool.engine.scratch_bytes)
                for cause in ("idle", "runs", "size", "request"):
                    drops.add_metric([*labels, cause], pool.statistics.scratch_drops[cause])
        yield from (queue, compute, rows, engines, busy, usable, scratch, drops)

    def _models(self) -> Iterator[Metric]:
        ready = _gauge("model_ready", "Whether the model serves.", ["model"])
        loads = _counter("loads", "Loads of a version, by how they ended.", ["model", "outcome"])
        seconds = _gauge("load_seconds", "Time that loading the function's version took.")
        failed = _gauge(
            "load_failed", "A version that cannot load now.", ["model", "version", "cause"]
        )
        for model in self._repository.models.values():
            ready.add_metric([model.name], model.ready)
            for outcome, count in model.loads.items():
                loads.add_metric([model.name, outcome], count)
            for version in model.versions.values():
                for function in version.functions.values():
                    labels = [model.name, version.name, function.name, function.devices]
                    seconds.add_metric(labels, version.load_seconds)
            for number, failure in model.failures.items():
                failed.add_metric([model.name, str(number), failure.reason[:200]], 1)
            if model.source is not None and model.source.problem is not None:
                failed.add_metric([model.name, "", model.source.problem[:200]], 1)
        yield from (ready, loads, seconds, failed)


def _gauge(
    name: str, text: str, labels: Sequence[str] = _LABELS, value: float | None = None
) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"jitserve_{name}", text, value, labels or None)


def _counter(name: str, text: str, labels: Sequence[str]) -> CounterMetricFamily:
    return CounterMetricFamily(f"jitserve_{name}", text, labels=labels)


def _histogram(name: str, text: str) -> HistogramMetricFamily:
    return HistogramMetricFamily(f"jitserve_{name}", text, labels=_LABELS)


def _add(family: HistogramMetricFamily, labels: Sequence[str], histogram: Histogram) -> None:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    family.add_metric(labels, buckets, histogram.total)
