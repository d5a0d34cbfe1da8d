"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import accumulate

from jitserve.bench.plots import Axis, Chart, Point
from jitserve.bench.results import Latency, LoadLevel, Results, Step
from jitserve.bench.wording import describe, number, remarks, table
from jitserve.output.logs import printable

_PERCENTILES = ("p50", "p95", "p99")
_LATENCY = "latency (ms, log scale)"


def html_report(results: Results) -> str:
    title = escape(printable(f"Load test of {results.model}"))
    started = results.started.replace("T", " ")
    style = files("jitserve.bench").joinpath("report.css").read_text()
    body = [
        f"<h1>{title}</h1>",
        f'<p class="quiet">{escape(printable(describe(results)))}<br>Started {escape(started)}</p>',
        *(
            f'<p class="remark {level}"><b>{level.title()}:</b> {escape(printable(text))}</p>'
            for level, text in remarks(results)
        ),
        _table(results),
        '<p class="quiet">Throughput and percentiles count successful requests. An open loop\'s '
        "latencies count from the planned send time. Queue and compute times, where shown, are "
        "the server's own means.</p>",
        *_figures(results),
    ]
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n"
        + "\n".join(body)
        + "\n</body>\n</html>\n"
    )


def _table(results: Results) -> str:
    headings, rows = table(results)
    lines = ["".join(f"<th>{escape(heading)}</th>" for heading in headings)]
    lines += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
    return f'<div class="wide"><table>{"".join(f"<tr>{x}</tr>" for x in lines)}</table></div>'


def _figures(results: Results) -> Iterator[str]:
    steps, limit = results.steps, results.p99_limit_ms
    keys = {name: name for name in _PERCENTILES}
    if limit is not None:
        keys["limit"] = f"limit of {limit:g} ms"
    answered = [step for step in steps if step.latency_ms]
    closed = sorted((s for s in answered if s.rate is None), key=lambda s: s.concurrency or 0)
    opened = sorted((s for s in answered if s.rate is not None), key=lambda s: s.rate or 0)
    for kind, sweep in (("closed", closed), ("open", opened)):
        # The one closed loop before a search only picks its first rate.
        if sweep and not (sweep is closed and len(closed) == 1 and len(opened) > 1):
            title = f"Latency against throughput, {kind} loop"
            yield _figure(title, _against_throughput(title, sweep, limit), keys)
    if answered:
        yield _figure("Latency over time", _latency_over_time(steps, limit), keys)
    if steps:
        keys = {"successes": "successes"}
        keys |= {"errors": "errors"} if any(step.errors for step in steps) else {}
        yield _figure("Throughput over time", _throughput_over_time(steps), keys)


def _figure(title: str, chart: Chart, keys: dict[str, str]) -> str:
    legend = "".join(f'<span><i class="{style}"></i>{name}</span>' for style, name in keys.items())
    heading = f'<h2>{title}</h2><p class="legend">{legend}</p>'
    return f'<section>{heading}<div class="wide">{chart.svg()}</div></section>'


def _latency_chart(
    title: str, x: Axis, latencies: Sequence[Latency | None], limit: float | None
) -> Chart:
    values = [value for each in latencies if each for value in (each.p50, each.p99)]
    chart = Chart(title, x, Axis.logarithmic(_LATENCY, [*values, limit or 0]))
    if limit is not None:
        chart.rule(limit, "limit")
    return chart


def _latency_point(x: float, latency: Latency | None, name: str, load: LoadLevel) -> Point:
    value = None if latency is None else getattr(latency, name)
    return Point(x, value, f"{load}: {name} {number(value)} ms")


def _against_throughput(title: str, steps: Sequence[Step], limit: float | None) -> Chart:
    x = Axis.linear("successful requests a second", (step.throughput for step in steps), 8)
    chart = _latency_chart(title, x, [step.latency_ms for step in steps], limit)
    for name in _PERCENTILES:
        points = [_latency_point(s.throughput, s.latency_ms, name, s.load) for s in steps]
        chart.line(points, name, 4)
    for step in steps:
        if step.latency_ms:
            chart.label(step.throughput, step.latency_ms.p99, _short(step.load))
    return chart


def _latency_over_time(steps: Sequence[Step], limit: float | None) -> Chart:
    latencies = [moment.latency_ms for step in steps for moment in step.timeline]
    chart = _latency_chart("Latency over time", _time_axis(steps), latencies, limit)
    for step, times in _lay_out(chart, steps):
        for name in _PERCENTILES:
            points = [
                _latency_point(time, moment.latency_ms, name, step.load)
                for time, moment in zip(times, step.timeline, strict=True)
            ]
            chart.line(points, name, 1.8)
    return chart


def _throughput_over_time(steps: Sequence[Step]) -> Chart:
    rates = [max(m.throughput, m.errors / m.seconds) for step in steps for m in step.timeline]
    y = Axis.linear("requests a second", rates)
    chart = Chart("Throughput over time", _time_axis(steps), y)
    for step, times in _lay_out(chart, steps):
        series = {"successes": [moment.throughput for moment in step.timeline]}
        if step.errors:
            series["errors"] = [moment.errors / moment.seconds for moment in step.timeline]
        for name, values in series.items():
            points = [
                Point(time, value, f"{step.load}: {number(value)} {name} a second")
                for time, value in zip(times, values, strict=True)
            ]
            chart.line(points, name, 1.8)
    return chart


def _length(step: Step) -> float:
    return sum(moment.seconds for moment in step.timeline)


def _time_axis(steps: Sequence[Step]) -> Axis:
    return Axis.linear("seconds, without warm-ups", [sum(map(_length, steps))], 16)


def _lay_out(chart: Chart, steps: Sequence[Step]) -> Iterator[tuple[Step, list[float]]]:
    """Puts the steps side by side, and gives each with the x of its moments."""
    starts = accumulate(map(_length, steps), initial=0.0)
    for index, (step, start) in enumerate(zip(steps, starts, strict=False)):
        chart.band(
            start, start + _length(step), [str(step.load), _short(step.load)], index % 2 == 1
        )
        yield step, [start + moment.start + moment.seconds / 2 for moment in step.timeline]


def _short(load: LoadLevel) -> str:
    return f"c={load.concurrency}" if load.rate is None else f"{load.rate:g}/s"
