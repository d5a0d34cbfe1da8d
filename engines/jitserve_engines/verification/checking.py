"""Runs samples on a layer, and measures how far its outputs are from theirs."""

import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jitserve_engines.errors import DeadlineError, InputError, LoadError, NotFoundError
from jitserve_engines.formats import LayerFiles
from jitserve_engines.layer import Function, Layer
from jitserve_engines.runtime.engine import Run
from jitserve_engines.signature import Array
from jitserve_engines.verification.sample_file import Sample, Tolerance, read_samples, samples_path

_LONGEST_SECONDS = 300
"""A sample's inputs may make the loop of a changed model endless."""


@dataclass(frozen=True)
class Comparison:
    """One output against the expected one. It has no name if the whole call failed."""

    output: str = ""
    problem: str | None = None
    absolute: float | None = None
    """The largest error, where shapes and dtypes are equal."""
    relative: float | None = None
    """That error as a share of the largest expected magnitude."""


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
    try:
        function = layer.function(sample.function)
        outputs = _run(function, sample)
    except (InputError, NotFoundError) as error:
        return [Comparison(problem=f"the call is refused: {str(error).removesuffix('.')}")]
    except DeadlineError:
        return [Comparison(problem=f"the call did not end within {_LONGEST_SECONDS} s")]
    if len(outputs) != len(sample.outputs):
        return [Comparison(problem=f"got {len(outputs)} outputs, expected {len(sample.outputs)}")]
    return [
        compare(spec.name, got, expected, sample.tolerance)
        for spec, got, expected in zip(function.outputs, outputs, sample.outputs, strict=True)
    ]


def compare(name: str, got: Array, expected: Array, tolerance: Tolerance) -> Comparison:
    """Integers and booleans must be equal. A NaN or an infinity matches only itself."""
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return Comparison(name, f"got {describe(got)}, expected {describe(expected)}")
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    ours, theirs = got.astype(wide).ravel(), expected.astype(wide).ravel()
    with np.errstate(all="ignore"):
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        errors = np.where(same, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf))
        magnitudes = np.where(np.isfinite(theirs), np.abs(theirs), 0)
        absolute = errors.max(initial=0)
        relative = absolute and absolute / magnitudes.max()
    if expected.dtype.kind in "biu":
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
    return Comparison(name, problem, float(absolute), float(relative))


def describe(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"


def _failures(samples: Sequence[Sample], layers: Sequence[Layer]) -> Iterator[str]:
    for sample in samples:
        for layer in layers:
            for each in check(layer, sample):
                if each.problem:
                    output = f", output '{each.output}'," if each.output else ""
                    place = f"function '{sample.function}'{output} on {layer.device}"
                    yield f"{place}: {each.problem}"


def _run(function: Function, sample: Sample) -> list[Array]:
    by_name = sample.inputs.keys() == {spec.name for spec in function.inputs}
    inputs = function.bind(**sample.inputs) if by_name else function.bind(*sample.inputs.values())
    run = Run()
    timer = threading.Timer(_LONGEST_SECONDS, run.cancel)
    timer.daemon = True
    timer.start()
    try:
        return function.engine.run(inputs, run)
    finally:
        timer.cancel()
        timer.join()
