"""The metrics of the server's processes, added up."""

from collections.abc import Iterator

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jitserve.core.snapshot import Processes

_OF_THE_SUPERVISOR = ("process_start_time_seconds",)
_CPU = "process_cpu_seconds"


def process_metrics(processes: Processes) -> Iterator[Metric]:
    yield GaugeMetricFamily("jitserve_workers", "Workers that serve.", len(processes.workers))
    deaths = CounterMetricFamily("jitserve_worker_deaths", "Workers that died.", labels=["cause"])
    for cause, count in processes.deaths.items():
        deaths.add_metric([cause], count)
    yield deaths
    labels = ["model", "function", "cause"]
    crashes = CounterMetricFamily("jitserve_crashes", "Crashes of a process.", labels=labels)
    for values, count in processes.crashes.items():
        crashes.add_metric(values, count)
    yield crashes
    text = "Lines of output that were dropped because nobody read them."
    yield CounterMetricFamily("jitserve_log_lines_dropped", text, processes.dropped_log_lines)
    workers = [family for pid in processes.workers for family in _of_process(pid)]
    for family in _of_process(processes.supervisor):
        added = processes.dead_cpu_seconds if family.name == _CPU else 0.0
        if family.name not in _OF_THE_SUPERVISOR:
            added += sum(each.samples[0].value for each in workers if each.name == family.name)
        family.samples = [sample._replace(value=sample.value + added) for sample in family.samples]
        yield family


def _of_process(pid: int) -> list[Metric]:
    return list(ProcessCollector(pid=lambda: pid, registry=None).collect())
