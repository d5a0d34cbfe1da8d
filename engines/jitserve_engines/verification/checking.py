"""Runs samples on a layer, and measures how far its outputs are from theirs."""

import math
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jitserve_engines.backends.openvino.trust import CHECKED_CALLS
from jitserve_engines.errors import DeadlineError, InputError, LoadError, NotFoundError
from jitserve_engines.formats import LayerFiles
from jitserve_engines.layer import Function, Layer
from jitserve_engines.runtime.engine import Run
from jitserve_engines.tensors.comparing import is_exact, same_type, widened
from jitserve_engines.tensors.signature import Array, describe_array
from jitserve_engines.verification.sample_file import (
    EMPTY_LIST,
    Sample,
    Tolerance,
    read_samples,
    samples_path,
)

_LONGEST_SECONDS = 300
"""A sample's inputs may make the loop of a changed model endless."""

DRAWS = 10
"""The calls of a random function on each side. A right one fails if all of ours are further from
Paddle's first answer than all of Paddle's others, which is one of 92,378 equally likely orders."""


@dataclass(frozen=True)
class Comparison:
    """One output against the expected one. It has no name if the whole call failed."""

    output: str = ""
    problem: str | None = None
    absolute: float | None = None
    """The largest error, where shapes and dtypes are equal."""
    relative: float | None = None
    """That error as a share of the largest expected magnitude."""
    mean: float = math.inf
    """The mean error."""
    is_random: bool = False
    """Whether Paddle's own answers differ, so that it was only held to their spread."""


def require_stored_samples(
    files: LayerFiles, layers: Sequence[Layer], exclude: Collection[str] = ()
) -> int:
    """Check the samples beside `files` on each copy of their layer, and return their number.

    Raises `LoadError` if they are damaged, or if any fails on any device.
    """
    path = samples_path(files)
    samples = [sample for sample in read_samples(path) if sample.function not in exclude]
    if failures := list(dict.fromkeys(_failures(samples, layers))):
        more = f"; and {len(failures) - 4} more" if len(failures) > 4 else ""
        raise LoadError(
            f"the stored samples in {path} fail: {'; '.join(failures[:4])}{more}. If the model was "
            "changed on purpose, store them again with `jitserve verify --store`."
        )
    for layer in layers:
        for name in {sample.function for sample in samples}:
            layer.function(name).engine.drop_scratch()
    return len(samples)


def check(layer: Layer, sample: Sample) -> list[Comparison]:
    """Each output of a random function must pass with one of the first few seeds."""
    try:
        function = layer.function(sample.function)
    except NotFoundError as error:
        return [_refused(error)]
    if not function.traits.random:
        return _check_call(function, replace(sample, spreads=()), seed=0)
    best = _check_call(function, sample, seed=0)
    for seed in range(1, DRAWS):
        if not any(each.problem for each in best) or not all(each.output for each in best):
            break
        again = _check_call(function, sample, seed)
        if not all(each.output for each in again):
            return again
        best = [new if old.problem else old for old, new in zip(best, again, strict=True)]
    return best


def spread(answers: Sequence[Array], tolerance: Tolerance) -> float:
    """The largest mean distance from the first answer: 0 if all match it, infinite if the shapes
    differ."""
    found = [compare("", each, answers[0], tolerance) for each in answers[1:]]
    return max(each.mean for each in found) if any(each.problem for each in found) else 0.0


def _refused(error: Exception) -> Comparison:
    return Comparison(problem=f"the call is refused: {str(error).removesuffix('.')}")


def _check_call(function: Function, sample: Sample, seed: int) -> list[Comparison]:
    try:
        outputs = _run(function, sample, seed)
    except InputError as error:
        return [_refused(error)]
    except DeadlineError:
        return [Comparison(problem=f"the call did not end within {_LONGEST_SECONDS} s")]
    if len(outputs) != len(sample.outputs):
        return [Comparison(problem=f"got {len(outputs)} outputs, expected {len(sample.outputs)}")]
    spreads = sample.spreads or [0.0] * len(outputs)
    rows = zip(function.outputs, outputs, sample.outputs, spreads, strict=True)
    return [
        _compare_draw(spec.name, got, expected, allowed, sample.tolerance)
        for spec, got, expected, allowed in rows
    ]


def _compare_draw(
    name: str, got: Array, expected: Array, spread: float, tolerance: Tolerance
) -> Comparison:
    found = compare(name, got, expected, tolerance)
    if not spread or expected.dtype not in (got.dtype, EMPTY_LIST):
        return found
    if found.problem is None or found.mean <= spread * (1 + tolerance.rtol):
        return replace(found, problem=None, is_random=True)
    if found.absolute is None:
        return found
    problem = f"the mean error is {found.mean:.2g}, and at most {spread:.2g} among Paddle's draws"
    return replace(found, problem=problem)


def compare(name: str, got: Array, expected: Array, tolerance: Tolerance) -> Comparison:
    """Integers and booleans must be equal. A NaN or an infinity matches only itself."""
    if expected.dtype == EMPTY_LIST:
        problem = (
            None if got.shape[:1] == (0,) else f"got {describe_array(got)}, expected an empty list"
        )
        return Comparison(name, problem)
    if not same_type(got, expected):
        return Comparison(name, f"got {describe_array(got)}, expected {describe_array(expected)}")
    ours, theirs = widened(got).ravel(), widened(expected).ravel()
    with np.errstate(all="ignore"):
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        errors = np.where(same, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf))
        magnitudes = np.where(np.isfinite(theirs), np.abs(theirs), 0)
        absolute = errors.max(initial=0)
        relative = absolute and absolute / magnitudes.max()
        mean = errors.sum() / max(errors.size, 1)
    if is_exact(expected):
        wrong = (got != expected).ravel()
    else:
        wrong = errors > tolerance.atol + tolerance.rtol * magnitudes
    problem = None
    if wrong.any():
        worst = int(np.where(wrong, errors, -1).argmax())
        place = [int(n) for n in np.unravel_index(worst, got.shape)]
        problem = (
            f"{wrong.sum()} of {wrong.size} values differ, most at {place}: "
            f"got {got.flat[worst]!s}, expected {expected.flat[worst]!s}"
        )
    return Comparison(name, problem, float(absolute), float(relative), float(mean))


def _failures(samples: Sequence[Sample], layers: Sequence[Layer]) -> Iterator[str]:
    for sample in samples:
        for layer in layers:
            for each in check(layer, sample):
                if each.problem:
                    output = f", output '{each.output}'," if each.output else ""
                    place = f"function '{sample.function}'{output} on {layer.device}"
                    yield f"{place}: {each.problem}"


def _run(function: Function, sample: Sample, seed: int) -> list[Array]:
    inputs, run = sample.bound_to(function), Run(seed=seed)
    timer = threading.Timer(_LONGEST_SECONDS, run.cancel)
    timer.daemon = True
    timer.start()
    try:
        if function.engine.provider == "OpenVINO":  # Judge what later callers get.
            for _ in range(CHECKED_CALLS):
                function.engine.run(inputs, run)
        return function.engine.run(inputs, run)
    finally:
        timer.cancel()
        timer.join()
