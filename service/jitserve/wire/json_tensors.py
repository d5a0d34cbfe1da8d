"""Turns parsed JSON into the array that an input takes, or says where it does not fit."""

import math
import struct
from itertools import chain
from typing import Any, NoReturn

import numpy as np

from jitserve.wire.json_reading import EXACT_INTEGERS, MAX_DEPTH
from jitserve.wire.quoting import quote
from jitserve.wire.spellings import NON_FINITE, from_base64, is_b64
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import Array, DType, TensorSpec

Shape = tuple[int, ...]

# `struct` refuses what does not fit, and is several times quicker than numpy on a short list.
_PACKED: dict[DType, tuple[str, set[type]]] = {
    np.dtype("float32"): ("f", {float, int}),
    np.dtype("float64"): ("d", {float, int}),
    np.dtype("int32"): ("i", {int}),
    np.dtype("int64"): ("q", {int}),
}


def to_array(spec: TensorSpec, value: Any, shape: Shape | None = None) -> Array:
    """With `shape`, which must suit the spec, `value` may be flat."""
    found, items, types = _flatten(spec, value)
    if shape is not None and found != shape:
        _check_count(spec, found, shape)
        found = shape
    if type(items) is np.ndarray:
        return fit(spec, items.reshape(found))
    if not items:  # `[]` cannot spell the sizes after its empty axis, which `fit` supplies.
        return fit(spec, value) if shape is None else np.empty(shape, spec.dtype)
    code, allowed = _PACKED.get(spec.dtype, ("", set()))
    if types <= allowed:
        try:
            array = np.ndarray(found, spec.dtype, struct.pack(f"={len(items)}{code}", *items))
            return array if shape is not None else fit(spec, array)
        except (OverflowError, struct.error):
            pass
    return fit(spec, _as_objects(spec, items, types, found))


def suggested_dtype(spec: TensorSpec, value: Any) -> DType:
    """For an array whose type is left open: bool, int64, float64 or strings."""
    _, items, types = _flatten(spec, value)
    if type(items) is np.ndarray:
        return np.dtype(items.dtype)
    if types == {str} and not NON_FINITE.keys() >= set(items):
        return np.dtype(object)
    return np.dtype("bool" if types == {bool} else "int64" if types == {int} else "float64")


def _flatten(spec: TensorSpec, value: Any) -> tuple[Shape, Any, set[type]]:
    """The shape, the elements in order (a list or an array) and their types."""
    shape: Shape = ()
    items, types = [value], {type(value)}
    while list in types or np.ndarray in types:
        if types == {np.ndarray} and len({(each.shape, each.dtype) for each in items}) == 1:
            return shape + items[0].shape, items[0] if len(items) == 1 else np.stack(items), types
        if np.ndarray in types:
            items = [each.tolist() if type(each) is np.ndarray else each for each in items]
            types = set(map(type, items))
        if len(items) > 1 and (len(types) > 1 or len(set(map(len, items))) > 1):
            _refuse_ragged(spec, items, shape)
        if len(shape) == MAX_DEPTH:
            raise InputError(f"input '{spec.name}' is nested more than {MAX_DEPTH} deep.")
        shape += (len(items[0]),)
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
        types = set(map(type, items))
    return shape, items, types


def _refuse_ragged(spec: TensorSpec, items: list[Any], shape: Shape) -> NoReturn:
    def length(item: Any) -> int | None:
        return len(item) if type(item) is list else None

    def describe(index: int) -> str:
        size = length(items[index])
        what = quote(items[index]) if size is None else f"a list of {size}"
        return f"{what.replace('None', 'null')} at {_position(index, shape)}"

    odd = next(n for n, item in enumerate(items) if length(item) != length(items[0]))
    raise InputError(
        f"input '{spec.name}' is ragged: it has {describe(odd)}, but {describe(0)}. "
        f"Expected {spec}."
    )


def _check_count(spec: TensorSpec, found: Shape, shape: Shape) -> None:
    count, wanted = math.prod(found), math.prod(shape)
    if count != wanted:
        raise InputError(
            f"input '{spec.name}' has {count} elements, but its shape {list(shape)} needs {wanted}."
        )
    if len(found) > 1 and count and _long_axes(found) != _long_axes(shape):
        raise InputError(
            f"input '{spec.name}' is nested as {list(found)}, but its shape is {list(shape)}. "
            "Nest it as the shape says, or send it flat."
        )


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _as_objects(spec: TensorSpec, items: list[Any], types: set[type], shape: Shape) -> Array:
    def refuse(index: int, what: str, expected: str) -> NoReturn:
        where = f" at {_position(index, shape)}" if shape else ""
        raise InputError(f"input '{spec.name}' has {what}{where}, expected {expected}.")

    if type(None) in types:
        refuse(items.index(None), "null", f"a value of {spec}")
    if spec.dtype.kind in "iu" and float in types:
        for index, item in enumerate(items):
            if type(item) is float and EXACT_INTEGERS <= abs(item) <= 2.0**64:
                # Parsing may have rounded it already.
                refuse(index, repr(item), f"an {spec.dtype.name} without a point or an exponent")
    elif str in types and spec.dtype.kind in "fV":
        items = [NON_FINITE.get(item, item) if type(item) is str else item for item in items]
    elif dict in types and spec.dtype.kind == "O":
        items = [from_base64(item, spec.name) if is_b64(item) else item for item in items]
    return np.fromiter(items, object, len(items)).reshape(shape)


def _position(index: int, shape: Shape) -> list[int]:
    return [int(each) for each in np.unravel_index(index, shape)]
