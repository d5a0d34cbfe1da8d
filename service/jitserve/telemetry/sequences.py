"""The metrics of sequences."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from jitserve.core.catalog import Catalog
from jitserve.core.sequences.steps import Sequences

_LABELS = ("model", "version", "function")


def sequence_metrics(catalog: Catalog, sequences: Sequences) -> Iterator[Metric]:
    counts, sizes = _by_function(catalog, sequences)
    count = GaugeMetricFamily("jitserve_sequences", "Sequences that are open.", labels=_LABELS)
    size = GaugeMetricFamily("jitserve_sequence_bytes", "Bytes of their states.", labels=_LABELS)
    for labels in counts:
        count.add_metric(labels, counts[labels])
        size.add_metric(labels, sizes[labels])
    text = "Sequences that are over, by cause."
    closed = CounterMetricFamily("jitserve_sequences_closed", text, labels=["cause"])
    for cause, number in sequences.records.closed.read().items():
        closed.add_metric([cause], number)
    text = "Steps that wait for an earlier one of their sequence."
    waiting = GaugeMetricFamily("jitserve_steps_waiting", text, sequences.lines.waiting)
    yield from (count, size, closed, waiting)


def _by_function(
    catalog: Catalog, sequences: Sequences
) -> tuple[Counter[tuple[str, ...]], Counter[tuple[str, ...]]]:
    """Two loads of one version count together."""
    shared = sequences.records.shared
    counts: Counter[tuple[str, ...]] = Counter()
    sizes: Counter[tuple[str, ...]] = Counter()
    for served in catalog.versions():
        for name, signature in served.signatures.items():
            if signature.state:
                counts[served.model, served.name, name] = 0
    records = shared.open_records
    columns = (each[records].tolist() for each in (shared.load, shared.function, shared.nbytes))
    for load_id, function, nbytes in zip(*columns, strict=True):
        # Another worker may be changing the record.
        if (version := catalog.loaded(load_id)) and function < len(version.functions):
            labels = version.model, version.name, list(version.functions)[function]
            counts[labels] += 1
            sizes[labels] += nbytes
    return counts, sizes
