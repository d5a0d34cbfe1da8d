"""The metrics of the memory budget."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jitserve.scheduling.memory import Memory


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
