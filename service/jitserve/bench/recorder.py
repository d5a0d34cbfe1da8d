"""Collects what happens during a step, at four bytes and little work for each request."""

import contextlib
import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from time import perf_counter

import numpy as np

from jitserve.bench.connection import Failure
from jitserve.bench.results import Latency, Moment
from jitserve_engines.tensors.signature import Array

_SLICES = 20
_SHORTEST_SLICE = 0.1
_LONGEST_EXAMPLE = 300


class Recorder:
    """Requests fall into slices of time by when they end."""

    def __init__(self, seconds: float) -> None:
        self.started_at = self.last_success_at = perf_counter()
        self.errors: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self._width = seconds / max(1, min(_SLICES, int(seconds / _SHORTEST_SLICE)))
        self._latencies: defaultdict[int, array[float]] = defaultdict(lambda: array("f"))
        self._failures: Counter[int] = Counter()
        self._until_first, self._between = array("f"), array("f")

    @property
    def successes(self) -> int:
        return sum(map(len, self._latencies.values()))

    def succeed(self, now: float, latency: float) -> None:
        self.last_success_at = now
        self._latencies[int((now - self.started_at) / self._width)].append(latency)

    def add_events(self, since: float, times: Sequence[float]) -> None:
        """Of a stream that has succeeded."""
        self._until_first.append(times[0] - since)
        self._between.extend(later - earlier for earlier, later in pairwise(times))

    def fail(self, now: float, failure: Failure, count: int = 1) -> None:
        self.errors[failure.kind] += count
        self._failures[int((now - self.started_at) / self._width)] += count
        if failure.kind not in self.examples:
            self.examples[failure.kind] = _text(failure.detail)[:_LONGEST_EXAMPLE]

    def latency(self) -> Latency | None:
        slices = [np.frombuffer(each, np.float32) for each in self._latencies.values()]
        return _summary(np.concatenate(slices)) if slices else None

    def first_event(self) -> Latency | None:
        return _summary(np.array(self._until_first)) if self._until_first else None

    def between_events(self) -> Latency | None:
        return _summary(np.array(self._between)) if self._between else None

    def timeline(self, sent_for: float) -> list[Moment]:
        """The last slice is left out if it holds only the replies that sending's end left."""
        whole = max(1, int(sent_for / self._width + 1e-6))
        last = max([*self._latencies, *self._failures], default=0)
        count = last + 1 if last > whole or self._failures[whole] else whole
        return [self._moment(index) for index in range(count)]

    def _moment(self, index: int) -> Moment:
        seconds = np.array(self._latencies.get(index, ()), np.float32)
        return Moment(
            start=round(index * self._width, 6),
            seconds=self._width,
            throughput=len(seconds) / self._width,
            errors=self._failures[index],
            latency_ms=_summary(seconds) if len(seconds) else None,
        )


def _summary(seconds: Array) -> Latency:
    """Each percentile is a latency that a request really had."""
    percentiles = np.percentile(seconds, [0, 50, 95, 99, 100], method="inverted_cdf")
    values = (*percentiles, seconds.mean(dtype=np.float64))
    return Latency(*(round(float(value) * 1e3, 4) for value in values))


def _text(detail: str | bytes) -> str:
    if isinstance(detail, str):
        return detail
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(detail)["error"]).encode(errors="replace").decode()
    return " ".join(detail.decode(errors="replace").split())
