"""Converts one function to another precision, and measures what that does to its outputs."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.compiler.passes.precision import precision_of
from jitserve_engines.compiler.passes.rewrite import REWRITES, rewrite
from jitserve_engines.compiler.passes.rewrites.wide_biases import fold_wide_bias
from jitserve_engines.errors import Error, InputError, ToleranceError
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.tensors.comparing import Deviation
from jitserve_engines.tools.deviation import Samples, deviations_of, worst

PRECISIONS = ("fp32", "fp16", "int8")
DEFAULT_TOLERANCE = 0.02

HELD_OUT = 4  # One sample in this many does not calibrate, so that it shows what new data meets.
_FEW_SAMPLES = 4
_FEW_BYTES = 8 << 20


@dataclass(frozen=True)
class Conversion:
    model: ir.Model
    engine: Engine
    """Runs `model` on the CPU."""
    deviations: list[Deviation]
    error: float
    note: str = ""


@dataclass(frozen=True)
class Judge:
    """Stands for a task, whose own answers count instead of the function's outputs."""

    calibration: Samples
    error: Callable[[Engine], float]


def check_request(precision: str, tolerance: float) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"there is no precision '{precision}'. Use {', '.join(PRECISIONS)}.")
    if not tolerance >= 0:
        raise InputError(f"got the tolerance {tolerance}, expected a number from 0 up.")


def require_within(name: str, conversion: Conversion, precision: str, tolerance: float) -> None:
    if conversion.error > tolerance:
        raise ToleranceError(
            f"in {precision}, function '{name}' has an error of {conversion.error:.3g}, beyond "
            f"the tolerance of {tolerance:g}. Raise the tolerance, or choose a higher precision."
        )


def convert(
    name: str,
    model: ir.Model,
    precision: str,
    samples: Samples,
    expected: Samples,
    tolerance: float,
    judge: Judge | None = None,
) -> Conversion:
    """`expected` are the original's outputs. The result may be beyond `tolerance`."""
    if (present := precision_of(model)) != "fp32":
        raise InputError(f"function '{name}' is in {present}, expected fp32. Give the original.")
    source = model.clone()
    common.InlinePass()(source)
    common.RemoveInitializersFromInputsPass()(source)
    source.ir_version = max(source.ir_version, 4)  # Before, initializers had to be inputs.
    # Scales and batch norms fold into weights only before these are rounded. A bias stays exact.
    rewrite(source, [each for each in REWRITES if each is not fold_wide_bias])

    def measured(converted: ir.Model, note: str = "") -> Conversion:
        _restore_signature(converted, source)
        engine = compile_model(converted, name=name)
        found = deviations_of(engine, samples, expected)
        error = judge.error(engine) if judge else worst(found)
        return Conversion(converted, engine, found, error, note)

    try:
        if precision == "int8":
            own = [each for n, each in enumerate(samples, 1) if n % HELD_OUT]
            return _to_int8(source, judge.calibration if judge else own, tolerance, measured)
        if precision == "fp16":
            from jitserve_engines.tools.float16 import to_float16  # Slow to import.

            converted = to_float16(source)
            is_changed = precision_of(converted) == "fp16"
            return measured(converted, "" if is_changed else "few or no weights suit fp16")
        return measured(source)
    except Error:
        raise
    except Exception as error:  # onnxruntime's tools raise all kinds.
        raise InputError(f"function '{name}' cannot be made {precision}: {error}") from error


def _to_int8(
    model: ir.Model,
    calibration: Samples,
    tolerance: float,
    measured: Callable[[ir.Model, str], Conversion],
) -> Conversion:
    """All ops that gain by it, or else as many of the safest as the tolerance allows."""
    from jitserve_engines.tools.int8.planning import Planner  # Slow to import.
    from jitserve_engines.tools.int8.sensitivity import safest_first
    from jitserve_engines.tools.int8.writing import quantised

    planner = Planner(model, calibration)
    plans = planner.plans
    if not plans:
        return measured(model, "no op suits int8")

    def attempt(count: int) -> Conversion:
        note = f"{count} of {len(plans)} ops in int8"
        return measured(quantised(planner.model, plans[:count]), note)

    best = attempt(len(plans))
    if best.error <= tolerance or len(plans) == 1:
        return best
    plans = safest_first(planner.model, plans, planner.savings, few_of(calibration))
    fits, exceeds = 0, len(plans)
    while exceeds - fits > 1:
        middle = (fits + exceeds) // 2
        if (tried := attempt(middle)).error <= tolerance:
            fits, best = middle, tried
        else:
            exceeds = middle
    return best


def few_of(samples: Samples) -> Samples:
    """From all over, for work that runs each many times."""
    size = max(1, *(sum(array.nbytes for array in inputs) for inputs in samples))
    count = max(1, min(_FEW_SAMPLES, _FEW_BYTES // size, len(samples)))
    return [samples[(2 * n + 1) * len(samples) // (2 * count)] for n in range(count)]


def _restore_signature(converted: ir.Model, original: ir.Model) -> None:
    """The tools infer shapes and drop metadata, and callers must see no change."""
    for new, old in zip(converted.graph.outputs, original.graph.outputs, strict=True):
        new.shape = old.shape
        new.metadata_props.update(old.metadata_props)
