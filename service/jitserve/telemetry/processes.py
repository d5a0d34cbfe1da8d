"""The metrics of the server's processes, added up."""

from collections.abc import Iterator

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jitserve.core.snapshot import Processes
from jitserve.scheduling.memory import Memory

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


def memory_metrics(memory: Memory) -> Iterator[Metric]:
    budget = memory.budget
    for name, text, value in (
        ("limit_bytes", "What all processes together may hold.", budget.limit),
        ("used_bytes", "What they hold, with shared pages counted once.", budget.used),
        ("reserved_bytes", "What work under way may still take.", budget.reserved),
        ("call_limit_bytes", "The most that one call can be sure of.", budget.ceiling),
        ("unread_bytes", "Replies that wait for their clients.", memory.unread.nbytes),
        ("waiting", "Calls that wait for memory.", memory.queue.depth),
    ):
        yield GaugeMetricFamily(f"jitserve_memory_{name}", text, value)
    for name, text, label, counter in (
        ("refusals", "Calls and loads that were refused memory.", "cause", budget.refusals),
        ("evictions", "What was ended to make room.", "kind", budget.evictions),
    ):
        family = CounterMetricFamily(f"jitserve_memory_{name}", text, labels=[label])
        for key, count in counter.read().items():
            family.add_metric([key], count)
        yield family
