"""The results in words and table cells, the same for a terminal and for the HTML report."""

from collections.abc import Iterator

from jitserve.bench.results import Results, Step

_EVENT_HEADINGS = (
    "first event p50 ms",
    "first event p99 ms",
    "between events p50 ms",
    "between events p99 ms",
)


def number(value: float | None) -> str:
    """Three significant digits, or all those before the point."""
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 10 else 2 + (value < 1)}f}"


def describe(results: Results) -> str:
    server = f" ({results.server})" if results.server else ""
    return (
        f"{results.url}{server}; {', '.join(results.inputs) or 'no inputs'}; "
        f"{results.request_bytes:,} bytes a request, as {results.format}"
        + (f"; sequences of {results.sequence_length} steps" if results.sequence_length else "")
    )


def table(results: Results) -> tuple[list[str], list[list[str]]]:
    """Headings and rows. A column that no step has a value for is left out."""
    rows = [_row(step) for step in results.steps]
    optional = ("queue ms", "compute ms", "holds", *_EVENT_HEADINGS)
    headings = [
        heading
        for heading in (rows[0] if rows else ())
        if heading not in optional or any(row[heading] != "-" for row in rows)
    ]
    return headings, [[row[heading] for heading in headings] for row in rows]


def remarks(results: Results) -> Iterator[tuple[str, str]]:
    """Each has a level: result, error, warning or failed."""
    if results.highest_rate is not None:
        limit, rate = results.p99_limit_ms, number(results.highest_rate)
        is_bounded = any(step.held is False for step in results.steps)
        least = "" if is_bounded else "at least "
        yield "result", f"the highest rate that holds a p99 of {limit:g} ms is {least}{rate}/s."
    examples = {k: v for step in reversed(results.steps) for k, v in step.error_examples.items()}
    for kind, example in examples.items():
        yield "error", f"{kind}: {example or 'no message'}"
    for warning in dict.fromkeys(each for step in results.steps for each in step.warnings):
        loads = [str(step.load) for step in results.steps if warning in step.warnings]
        where = "every step" if 1 < len(loads) == len(results.steps) else ", ".join(loads)
        yield "warning", f"at {where}, {warning}"
    if results.interrupted:
        yield "warning", "the test was interrupted. This is what it had measured."
    for failure in results.failures:
        yield "failed", failure


def _row(step: Step) -> dict[str, str]:
    latency, events = step.latency_ms, (step.first_event_ms, step.between_events_ms)
    event_times = [ms for each in events for ms in ((each.p50, each.p99) if each else (None, None))]
    return {
        "load": str(step.load),
        "requests/s": number(step.throughput),
        "p50 ms": number(latency.p50 if latency else None),
        "p95 ms": number(latency.p95 if latency else None),
        "p99 ms": number(latency.p99 if latency else None),
        **dict(zip(_EVENT_HEADINGS, map(number, event_times), strict=True)),
        "queue ms": number(step.server_queue_ms),
        "compute ms": number(step.server_compute_ms),
        "errors": "\n".join(f"{kind}: {count:,}" for kind, count in step.errors.items()) or "0",
        "holds": {None: "-", True: "yes", False: "no"}[step.held],
    }
