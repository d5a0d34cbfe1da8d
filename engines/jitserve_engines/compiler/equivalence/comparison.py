"""Compares optimised forms of a function with the plain one, and tells faults from rounding."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jitserve_engines.compiler.equivalence.trials import Trial, openings, variations
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.trial_runs import TimeLimit, time_limit
from jitserve_engines.tensors.comparing import is_close, is_exact, scale_of, widened
from jitserve_engines.tensors.signature import Array, TensorSpec

_VARIATION_SECONDS = 0.25  # Of processor time. A heavy function gets only the first variations.
_LEAST_VARIATIONS = 1
_DRAWS = 3
_NOISE_MARGIN = 10


@dataclass(frozen=True)
class Tolerance:
    relative: float | None
    """None compares only shapes and dtypes."""
    rounding: float
    """The share by which rounding may move a value on the way."""


class Comparison:
    """Runs the plain function on trials once, and then judges any number of other engines by it."""

    def __init__(
        self, open_plain: Callable[[], Engine], tolerance: Tolerance, bounded: bool, seconds: float
    ) -> None:
        """Raises what `open_plain` raises."""
        self._open_plain, self._tolerance, self._seconds = open_plain, tolerance, seconds
        self._expected: dict[Trial, list[Array]] = {}
        specs = self._plain.inputs
        with time_limit(seconds) as limit:
            self._collect(specs, limit, bounded)
        del self._plain  # It holds a copy of the weights, and only a difference needs it again.

    @cached_property
    def _plain(self) -> Engine:
        return self._open_plain()

    @property
    def is_empty(self) -> bool:
        """Whether the plain function accepted no trial in time."""
        return not self._expected

    def fault_of(self, other: Engine) -> str | None:
        """What `other` does wrong, as in "it ...". Running out of time is no fault."""
        with time_limit(self._seconds) as limit:
            for trial in self._expected:
                fault = self._recurring_fault(other, trial, limit)
                if fault and not limit.expired:
                    return fault
        return None

    def _collect(self, specs: Sequence[TensorSpec], limit: TimeLimit, bounded: bool) -> None:
        accepted = (each for each in openings(specs) if self._add(each[0], limit))
        if (first := next(accepted, None)) is None:
            return
        start = time.thread_time()
        for trial in variations(specs, *first, bounded):
            has_enough = len(self._expected) > _LEAST_VARIATIONS
            if has_enough and time.thread_time() - start > _VARIATION_SECONDS:
                return
            self._add(trial, limit)

    def _add(self, trial: Trial, limit: TimeLimit) -> bool:
        outputs = None if limit.expired else limit.attempt(self._plain, trial.inputs(0))
        if outputs is not None:
            self._expected[trial] = outputs
        return outputs is not None

    def _recurring_fault(self, other: Engine, trial: Trial, limit: TimeLimit) -> str | None:
        """One difference alone may be rounding that crossed a threshold or broke a tie."""
        if self._fault(other, trial, 0, limit) is None:
            return None
        faults = (self._fault(other, trial, seed, limit) for seed in range(1, _DRAWS))
        return next(filter(None, faults), None)

    def _fault(self, other: Engine, trial: Trial, seed: int, limit: TimeLimit) -> str | None:
        inputs = trial.inputs(seed)
        expected = limit.attempt(self._plain, inputs) if seed else self._expected[trial]
        if expected is None:
            return None
        if (got := limit.attempt(other, inputs)) is None:
            return None if trial.may_refuse else "refuses valid input"
        if self._difference(expected, got, expected) is None:
            return None
        nudged = limit.attempt(self._plain, _nudged(inputs, self._tolerance.rounding))
        return None if nudged is None else self._difference(expected, got, nudged)

    def _difference(
        self, expected: Sequence[Array], got: Sequence[Array], nudged: Sequence[Array]
    ) -> str | None:
        """`nudged` are the plain outputs for slightly other inputs, and show what rounding does."""
        for want, have, near in zip(expected, got, nudged, strict=True):
            if want.dtype != have.dtype:
                return "changes an output's dtype"
            if want.shape != near.shape:
                continue
            if want.shape != have.shape:
                return "changes an output's shape"
            relative = self._tolerance.relative
            if relative is not None and not _is_within_noise(want, have, near, relative):
                return "changes an output's values"
        return None


def _nudged(inputs: Sequence[Array], share: float) -> list[Array]:
    random = np.random.default_rng(0)
    return [
        np.asarray(array * (1 + share * random.standard_normal(array.shape))).astype(array.dtype)
        if not is_exact(array)
        else array
        for array in inputs
    ]


def _is_within_noise(want: Array, have: Array, near: Array, relative: float) -> bool:
    if np.array_equal(want, have):
        return True
    if is_exact(want):
        return bool(np.sum(want != have) <= _NOISE_MARGIN * np.sum(want != near))
    if want.dtype.itemsize < 8:
        relative = max(relative, 1e-3 if want.dtype.itemsize == 4 else 2e-2)
    # Another order of operations may turn infinity into NaN, or the reverse.
    finite = np.isfinite(want) & np.isfinite(near)
    want, have, near = (widened(array[finite]) for array in (want, have, near))
    floor = relative * max(scale_of(want) / 10, 1e-3)
    with np.errstate(all="ignore"):
        noise = _NOISE_MARGIN * np.abs(want - near).max(initial=0)
    return is_close(have, want, relative, floor + noise)
