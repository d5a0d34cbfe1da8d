"""Converts a whole layer to another precision, and reports the change in size, speed and error."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from jitserve_engines.backends import opening
from jitserve_engines.compiler.passes.precision import precision_of
from jitserve_engines.errors import InputError
from jitserve_engines.formats.onnx_file import weights_of
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.trial_runs import accepted_inputs
from jitserve_engines.tensors.inventing import REALISTIC_SIZES
from jitserve_engines.tools.deviation import Samples, answers_of
from jitserve_engines.tools.precision import Conversion, Judge, convert

_TIMING_SECONDS = 1.0
_ROUNDS = range(3, 200)
_TIMED_SAMPLES = 4


@dataclass(frozen=True)
class Change:
    """Each pair is the figure before and after."""

    conversion: Conversion
    weight_bytes: tuple[int, int]
    seconds: tuple[float, float]
    """Processor time for one call on one core."""
    notes: tuple[str, ...]


def optimize_function(
    name: str,
    model: ir.Model,
    engine: Engine,
    precision: str,
    samples: Samples,
    tolerance: float,
    judge: Judge | None = None,
) -> Change:
    """`engine` runs `model`. Without samples, inputs are invented and int8 is not tried."""
    notes = []
    if not samples:
        if (invented := accepted_inputs(engine, REALISTIC_SIZES)) is None:
            raise InputError(
                f"function '{name}' accepts no invented input. Give it samples, or exclude it."
            )
        samples = [invented]
        notes.append("left as it is: no samples" if precision == "int8" else "invented inputs")
        precision = "fp32" if precision == "int8" else precision
    expected = answers_of(engine, samples)
    conversion = convert(name, model, precision, samples, expected, tolerance, judge)
    before, after = opening.traits_of(engine), opening.traits_of(conversion.engine)
    if before.mixes_rows is None and after.mixes_rows is not None:
        notes.append(f"it no longer batches: {after.mixes_rows}")
    seconds = (math.nan, math.nan)
    if math.isfinite(conversion.error):
        seconds = _race(engine, conversion.engine, samples[:_TIMED_SAMPLES])
    sizes = _weight_bytes(model), _weight_bytes(conversion.model)
    return Change(conversion, sizes, seconds, (*filter(None, [conversion.note]), *notes))


def require_some_effect(changes: Mapping[str, Change], precision: str) -> None:
    if not any(precision_of(each.conversion.model) == precision for each in changes.values()):
        raise InputError(
            f"no function would be in {precision}, which is for convolutions and matrix products "
            "with saved weights, outside branches and loops. Serve the original."
        )


def _weight_bytes(model: ir.Model) -> int:
    return sum(weight.nbytes for weight in weights_of(model))


def _race(first: Engine, second: Engine, samples: Samples) -> tuple[float, float]:
    """The best of several rounds, taken in turns so that both meet the same noise."""
    best = [math.inf, math.inf]
    end = time.monotonic() + _TIMING_SECONDS
    for finished in range(_ROUNDS.stop):
        if finished >= _ROUNDS.start and time.monotonic() > end:
            break
        for position, engine in enumerate((first, second)):
            start = time.thread_time()
            for inputs in samples:
                engine.run(inputs)
            best[position] = min(best[position], (time.thread_time() - start) / len(samples))
    return best[0], best[1]
