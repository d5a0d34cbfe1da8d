"""Judges steps: against thresholds, and in the search for the highest rate that holds a p99."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jitserve.bench.results import Results, Step

_MOST_TRIES = 12
_CLOSE_ENOUGH = 1.05
_KEEPS_UP = 0.95


@dataclass(frozen=True)
class Thresholds:
    max_p99_ms: float | None = None
    max_error_rate: float | None = None
    min_throughput: float | None = None


def holds(step: Step, p99_limit_ms: float, max_error_rate: float | None) -> bool:
    """A short step can hide a growing queue under a generous limit, so it must also keep up."""
    return (
        step.latency_ms is not None
        and step.latency_ms.p99 <= p99_limit_ms
        and step.error_rate <= (max_error_rate or 0)
        and step.throughput >= _KEEPS_UP * step.successes / step.seconds
    )


def next_rate(tries: Sequence[Step], first: float, least: float, most: float) -> float | None:
    """Double or halve until one rate holds and one does not, then bisect. None ends the search."""
    low = max((step.rate or 0 for step in tries if step.held), default=0)
    high = min((step.rate or 0 for step in tries if not step.held), default=math.inf)
    if len(tries) >= _MOST_TRIES or high <= low * _CLOSE_ENOUGH:
        return None
    if not tries:
        rate = first
    elif not low:
        rate = high / (2 if len(tries) < 3 else 8)
    else:
        rate = low * 2 if high == math.inf else math.sqrt(low * high)
    rate = float(f"{min(max(rate, least), most):.3g}")
    return rate if low < rate < high else None


def failures(results: Results, thresholds: Thresholds) -> list[str]:
    """A search overloads the server on purpose, so only the rate that it found is judged."""
    steps = results.steps
    if results.p99_limit_ms is not None:
        if results.highest_rate is None:
            return [f"no rate that was tried held a p99 of {results.p99_limit_ms:g} ms."]
        steps = [step for step in steps if step.rate == results.highest_rate]
    found = [f"{step.load}: {miss}." for step in steps for miss in _misses(step, thresholds)]
    best = max((step.throughput for step in steps), default=0.0)
    if (least := thresholds.min_throughput) is not None and best < least:
        found.append(f"the best throughput is {best:,.1f}/s, below --min-throughput {least:g}.")
    return found


def _misses(step: Step, thresholds: Thresholds) -> Iterator[str]:
    if step.latency_ms is None:
        yield "no request succeeded"
    elif thresholds.max_p99_ms is not None and step.latency_ms.p99 > thresholds.max_p99_ms:
        yield f"p99 is {step.latency_ms.p99:g} ms, above --max-p99 {thresholds.max_p99_ms:g}"
    if thresholds.max_error_rate is not None and step.error_rate > thresholds.max_error_rate:
        yield (
            f"{step.requests - step.successes:,} of {step.requests:,} requests failed, "
            f"above --max-error-rate {thresholds.max_error_rate:g}"
        )
