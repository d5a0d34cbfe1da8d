"""Judges canaries by the calls that the split gave them, over all workers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from jitserve.core.control import Verdict
from jitserve.core.demands import VersionKey
from jitserve.core.request import Request
from jitserve.core.routing import Bounds
from jitserve.core.served import Model, ServedVersion

_FAILED = ("error", "timeout")
_REFUSED = ("invalid", "overloaded")
_STANDARD_ERRORS = 3


class Tally(NamedTuple):
    calls: float
    failed: float
    refused: float
    slow: float

    @classmethod
    def of(cls, version: ServedVersion) -> "Tally":
        return cls(**version.guarded_calls.read())

    def since(self, start: "Tally") -> "Tally":
        return Tally(*(now - then for now, then in zip(self, start, strict=True)))


@dataclass(frozen=True)
class _Window:
    """Where the counts stood when it began."""

    routing_id: int
    canary: Tally
    fallback: Tally


class Guard:
    """It judges each `min_calls` calls afresh, so that a long good past hides no bad present.

    Any worker may be the first to find a breach. The supervisor keeps the verdict for all.
    """

    def __init__(self, report: Callable[[Verdict], None]) -> None:
        self._report = report
        self._windows: dict[VersionKey, _Window] = {}  # They outlast evictions, as counts do.

    def note(self, request: Request, model: Model, bounds: Bounds) -> None:
        """For a call that has ended."""
        version, fallback = request.version, model.versions[bounds.fallback]
        assert version is not None
        if version is fallback:
            _count(request, version, bounds)
            return
        key = model.name, int(version.name)
        window, routing_id = self._windows.get(key), model.status.routing_id
        if window is None or window.routing_id != routing_id:
            window = _Window(routing_id, Tally.of(version), Tally.of(fallback))
            self._windows[key] = window
        _count(request, version, bounds)
        if (canary := Tally.of(version).since(window.canary)).calls < bounds.min_calls:
            return
        self._windows[key] = _Window(routing_id, Tally.of(version), Tally.of(fallback))
        if reason := breach(canary, Tally.of(fallback).since(window.fallback), bounds):
            self._report(Verdict(*key, routing_id, reason))


def breach(canary: Tally, fallback: Tally, bounds: Bounds) -> str | None:
    errors, calls = canary.failed + _own_refusals(canary, fallback), f"{canary.calls:.0f} calls"
    if bounds.max_error_rate is not None and errors / canary.calls > bounds.max_error_rate:
        return f"{errors:.0f} of {calls} failed, and max_error_rate is {bounds.max_error_rate:g}."
    if 100 * canary.slow > (100 - bounds.percentile) * canary.calls:
        return (
            f"{canary.slow:.0f} of {calls} took more than {bounds.max_latency:g} s, which is "
            f"max_latency for percentile {bounds.percentile:g}."
        )
    return None


def _own_refusals(canary: Tally, fallback: Tally) -> float:
    """Bad input and overload meet both versions, so only an excess beyond chance counts."""
    if not fallback.calls:
        return 0.0
    excess = canary.refused / canary.calls - fallback.refused / fallback.calls
    pooled = (canary.refused + fallback.refused) / (canary.calls + fallback.calls)
    chance = math.sqrt(pooled * (1 - pooled) * (1 / canary.calls + 1 / fallback.calls))
    return excess * canary.calls if excess > _STANDARD_ERRORS * chance else 0.0


def _count(request: Request, version: ServedVersion, bounds: Bounds) -> None:
    """A slow upload is the caller's doing, so time counts from its end."""
    if not request.received_at:
        return
    counts = version.guarded_calls
    counts.add("calls")
    counts.add("failed", request.outcome in _FAILED)
    counts.add("refused", request.outcome in _REFUSED)
    counts.add("slow", request.ended_at - request.received_at > (bounds.max_latency or math.inf))
