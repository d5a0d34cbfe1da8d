"""Invents the inputs that no file gives, within `--shape` and `--range`."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from jitserve.shape_flag import check_size, parse_shape
from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import check_shape, fit
from jitserve_engines.tensors.inventing import Distribution, invent_shape, uniform
from jitserve_engines.tensors.signature import Array, TensorSpec, describe_all

_NUMBER = r"[-+]?(?:\d+\.\d+|\d+|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = rf"{_NUMBER}(?::|,|\.\.){_NUMBER}"


def make_inputs(
    signature: Signature, given: Mapping[str, Array], shapes: Sequence[str], ranges: Sequence[str]
) -> dict[str, Array]:
    """Dynamic sizes are 1, floats lie in [0, 1) and integers are 0 or 1. Always the same values."""
    specs = [spec for spec in signature.inputs if spec.name not in given]
    shape_of = dict(parse_shape(argument, specs) for argument in shapes)
    range_of = dict(_parse_range(argument, specs) for argument in ranges)
    random = np.random.default_rng(0)
    invented = {}
    for spec in specs:  # A flag without a name is for every input that has none of its own.
        shape = _shape(spec, shape_of.get(spec.name, shape_of.get(None)))
        bounds = range_of.get(spec.name, range_of.get(None))
        invented[spec.name] = _invent(spec, shape, bounds, random)
    return {spec.name: {**given, **invented}[spec.name] for spec in signature.inputs}


def _parse_range(argument: str, specs: Sequence[TensorSpec]) -> tuple[str | None, str]:
    """Names may hold colons (`x:0`), and so may a range, so each known name is tried."""
    for spec in specs:
        if match := re.fullmatch(rf"{re.escape(spec.name)}[:=]({_RANGE})", argument):
            return spec.name, match[1]
    if not specs or not re.fullmatch(_RANGE, argument):
        raise InputError(
            f"--range is {argument!r}, expected the form NAME=LOW:HIGH. "
            f"The inputs to invent are: {describe_all(specs) or 'none'}."
        )
    return None, argument


def _shape(spec: TensorSpec, given: tuple[int, ...] | None) -> tuple[int, ...]:
    shape = invent_shape(spec, rows=1, size=1) if given is None else given
    check_shape(spec, shape)
    check_size(f"input '{spec.name}' would have the shape {list(shape)}", shape)
    return shape


def _invent(
    spec: TensorSpec, shape: tuple[int, ...], bounds: str | None, random: np.random.Generator
) -> Array:
    low, high = (0, 1) if bounds is None or spec.dtype.kind == "O" else _bounds(spec, bounds)
    whole = range(int(low), int(high) + 1)
    return Distribution(uniform(low, high), whole, whole, ("text",)).draw(spec.dtype, shape, random)


def _bounds(spec: TensorSpec, text: str) -> tuple[float, float]:
    words = re.split(r":|,|\.\.", text, maxsplit=1)
    low, high = (int(word) if word.lstrip("+-").isdigit() else float(word) for word in words)
    try:
        fit(TensorSpec(spec.name, spec.dtype, None), [low, high])
    except InputError as error:
        raise InputError(f"--range {text} does not fit: {error}") from error
    if not -math.inf < low <= high < math.inf:
        raise InputError(f"--range is {text!r}, expected two finite numbers, the lower one first.")
    return low, high
