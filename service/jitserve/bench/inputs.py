"""Invents the inputs that no file gives, within `--shape` and `--range`."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from jitserve.wire.signature import Signature
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import check_shape, fit
from jitserve_engines.tensors.inventing import Distribution, invent_shape, uniform
from jitserve_engines.tensors.signature import Array, TensorSpec

_MOST_ELEMENTS = 1 << 27
_MOST_AXES = 32
_SHAPE = r"\[?(?:\d+(?:\s*[,x]\s*\d+)*)?\]?"
_NUMBER = r"[-+]?(?:\d+\.\d+|\d+|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = rf"{_NUMBER}(?::|,|\.\.){_NUMBER}"


def make_inputs(
    signature: Signature, given: Mapping[str, Array], shapes: Sequence[str], ranges: Sequence[str]
) -> dict[str, Array]:
    """Dynamic sizes are 1, floats lie in [0, 1) and integers are 0 or 1. Always the same values."""
    specs = [spec for spec in signature.inputs if spec.name not in given]
    shape_of = _by_input(specs, shapes, "--shape", _SHAPE, "NAME:1,3,224,224")
    range_of = _by_input(specs, ranges, "--range", _RANGE, "NAME=LOW:HIGH")
    random = np.random.default_rng(0)
    invented = {
        spec.name: _invent(
            spec, _shape(spec, shape_of.get(spec.name)), range_of.get(spec.name), random
        )
        for spec in specs
    }
    return {spec.name: {**given, **invented}[spec.name] for spec in signature.inputs}


def _by_input(
    specs: Sequence[TensorSpec], arguments: Sequence[str], flag: str, pattern: str, example: str
) -> dict[str, str]:
    """Names may hold colons (`x:0`), so each known name is tried. No name means every input."""
    for_all, by_name = {}, {}
    for argument in arguments:
        for spec in specs:
            if match := re.fullmatch(rf"{re.escape(spec.name)}[:=]({pattern})", argument):
                by_name[spec.name] = match[1]
                break
        else:
            if not specs or not re.fullmatch(pattern, argument):
                raise InputError(
                    f"{flag} is {argument!r}, expected the form {example}. "
                    f"The inputs to invent are: {', '.join(map(str, specs)) or 'none'}."
                )
            for_all = {spec.name: argument for spec in specs}
    return for_all | by_name


def _shape(spec: TensorSpec, text: str | None) -> tuple[int, ...]:
    if text is None:
        shape = invent_shape(spec, rows=1, size=1)
    else:
        shape = tuple(map(int, re.findall(r"\d+", text)))
        check_shape(spec, shape)
    if math.prod(filter(None, shape)) > _MOST_ELEMENTS or len(shape) > _MOST_AXES:
        raise InputError(
            f"input '{spec.name}' would have the shape {list(shape)}, "
            f"expected at most {_MOST_ELEMENTS} elements and {_MOST_AXES} axes."
        )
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
