"""Gives one version's call to another, and measures how far their answers are apart."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson

from jitserve.wire.signature import Parameter, Signature
from jitserve.wire.values import from_tensor, to_json, to_tensor
from jitserve_engines.tensors.comparing import is_exact, widened
from jitserve_engines.tensors.signature import Array

RELATIVE_TOLERANCE = 1e-3
TOLERANCE = 1e-4

_PIECE = 1 << 16  # Bounds the memory that a comparison takes.


class Difference(NamedTuple):
    agrees: bool
    largest: float = 0.0
    """Between two finite numbers at the same place."""


def carried_over(inputs: Mapping[str, Any], given: Signature, wanted: Signature) -> dict[str, Any]:
    """Inputs of one function as another takes them. Raises `InputError` if it cannot."""
    wanted.check_names(inputs)
    return {
        name: _converted(value, given.by_name[name], wanted.by_name[name])
        for name, value in inputs.items()
    }


def between_results(
    first: Signature,
    expected: Sequence[Any],
    second: Signature,
    got: Sequence[Any],
    tolerance: float,
) -> Difference:
    """Outputs are matched by name if both have the same names, and otherwise by position."""
    if len(expected) != len(got):
        return Difference(False)
    by_name = {each.name: value for each, value in zip(second.results, got, strict=True)}
    if by_name.keys() == {each.name for each in first.results}:
        got = [by_name[each.name] for each in first.results]
    return combined(_between(*pair, tolerance) for pair in zip(expected, got, strict=True))


def combined(differences: Iterable[Difference]) -> Difference:
    agrees, largest = True, 0.0
    for each in differences:
        agrees, largest = agrees and each.agrees, max(largest, each.largest)
    return Difference(agrees, largest)


def _converted(value: Any, given: Parameter, wanted: Parameter) -> Any:
    if given == wanted or not (given.is_array or wanted.is_array):
        return value  # A Python function checks its own arguments.
    return from_tensor(wanted, to_tensor(wanted, value))


def _between(expected: Any, got: Any, tolerance: float) -> Difference:
    if all(isinstance(each, np.ndarray) and not each.dtype.hasobject for each in (expected, got)):
        return _between_arrays(expected, got, tolerance)
    if (first := to_json(expected)) == (second := to_json(got)):
        return Difference(True)
    return _between_json(orjson.loads(first), orjson.loads(second), tolerance)


def _between_arrays(expected: Array, got: Array, tolerance: float) -> Difference:
    if expected.shape != got.shape:
        return Difference(False)
    pieces = (slice(start, start + _PIECE) for start in range(0, got.size, _PIECE))
    return combined(_between_pieces(expected.flat[at], got.flat[at], tolerance) for at in pieces)


def _between_pieces(expected: Array, got: Array, tolerance: float) -> Difference:
    """Integers and booleans must be equal. A NaN or an infinity matches only itself."""
    if expected.dtype == got.dtype and expected.tobytes() == got.tobytes():
        return Difference(True)
    want, have = widened(expected), widened(got)
    with np.errstate(all="ignore"):
        gaps = np.abs(have - want)
        if is_exact(expected) and is_exact(got):
            agrees = np.array_equal(expected, got)
        else:
            agrees = np.allclose(have, want, RELATIVE_TOLERANCE, tolerance, equal_nan=True)
    return Difference(bool(agrees), float(gaps.max(initial=0, where=np.isfinite(gaps))))


def _between_json(expected: Any, got: Any, tolerance: float) -> Difference:
    kinds = {type(expected), type(got)}
    if kinds == {dict} and expected.keys() == got.keys():
        return combined(_between_json(expected[key], got[key], tolerance) for key in got)
    if kinds == {list} and len(expected) == len(got):
        return combined(_between_json(*two, tolerance) for two in zip(expected, got, strict=True))
    if kinds <= {int, float}:
        gap = abs(got - expected)
        allowed = tolerance + RELATIVE_TOLERANCE * abs(expected) if float in kinds else 0
        return Difference(gap <= allowed, float(gap) if gap < np.inf else 0.0)
    return Difference(len(kinds) == 1 and expected == got)
