"""Fits a caller's value to a tensor. Floats round to the tensor's type; nothing else changes."""

import math
import reprlib
from typing import Any, NoReturn

import numpy as np

from jitserve_engines.errors import InputError
from jitserve_engines.tensors.signature import Array, DType, TensorSpec

SHAPES_ADVICE = "If the model can take other sizes, declare them with `shapes` in jitserve.toml."

_LONGEST_QUOTE = 40
_INTEGERS = (int, np.integer)


def fit(spec: TensorSpec, value: Any) -> Array:
    """Return `value` as an array of the spec's dtype, without a copy if it already is one.

    Raises `InputError`, with the position, for a wrong shape or a value that would change.
    """
    if type(value) is np.ndarray and value.dtype == spec.dtype and spec.dtype.kind != "O":
        array = value
    else:
        array = _convert(spec, _as_array(spec, value))
    if array.size == 0 and isinstance(value, list | tuple):
        array = _complete_empty(spec, array)
    check_shape(spec, array.shape)
    return array


def check_shape(spec: TensorSpec, shape: tuple[int, ...]) -> None:
    if spec.accepts_shape(shape):
        return
    wanted = list(spec.shape or ())
    message = f"input '{spec.name}' has shape {list(shape)}, expected {wanted}"
    if -1 in wanted:
        message += " (-1 is any size)"
    if spec.accepts_shape((1, *shape)):
        message += ". For one sample, add a first axis of size 1"
    raise InputError(f"{message}. {SHAPES_ADVICE}" if len(shape) == len(wanted) else f"{message}.")


def _complete_empty(spec: TensorSpec, array: Array) -> Array:
    """`[]` cannot spell the sizes after its empty axis, so the spec supplies them."""
    rest = (spec.shape or ())[array.ndim :]
    return array if -1 in rest else array.reshape(*array.shape, *rest)


def _as_array(spec: TensorSpec, value: Any) -> Array:
    # Lists go through objects, as numpy would turn True into 1.0 and 2**53 + 1 into 2.0**53.
    plain = isinstance(value, list | tuple) and not _are_like_arrays(value)
    try:
        return np.array(value, dtype=object) if plain else np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"input '{spec.name}' is not a rectangular array: expected {spec}."
        ) from error


def _are_like_arrays(items: list[Any] | tuple[Any, ...]) -> bool:
    return all(isinstance(item, np.ndarray) and item.dtype == items[0].dtype for item in items)


def _convert(spec: TensorSpec, array: Array) -> Array:
    if array.size == 0:
        return np.empty(array.shape, spec.dtype)
    if spec.dtype.kind == "O":
        return _to_strings(spec, array)
    if array.dtype.kind == "O":
        return _from_objects(spec, array)
    if array.dtype == spec.dtype:
        return array
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in ("iufc" if spec.dtype.kind == "c" else "iuf"):
        _refuse(spec, array, 0)
    if spec.dtype.kind in "biu":
        return _to_integers(spec, array)
    return _to_floats(spec, array)


def _to_strings(spec: TensorSpec, array: Array) -> Array:
    array = array.astype(object, copy=False)
    for index, item in enumerate(array.flat):
        if not isinstance(item, str | bytes):
            _refuse(spec, array, index)
    return array


def _from_objects(spec: TensorSpec, array: Array) -> Array:
    types = set(map(type, array.ravel().tolist()))
    if types == {float}:
        return _convert(spec, array.astype(np.float64))
    if types == {int} and array.min() >= -(2**63) and array.max() < 2**63:
        return _convert(spec, array.astype(np.int64))
    numbers = [_number(spec, array, index, item) for index, item in enumerate(array.flat)]
    if spec.dtype.kind in "biu":
        return np.array(numbers, spec.dtype).reshape(array.shape)
    return _convert(spec, np.array(numbers).reshape(array.shape))


def _number(spec: TensorSpec, array: Array, index: int, item: Any) -> Any:
    """One element of a list with mixed types, as a Python number that the spec can take."""
    if isinstance(item, np.generic) or (isinstance(item, np.ndarray) and item.ndim == 0):
        item = item.item()
    kind = spec.dtype.kind
    if isinstance(item, bool):
        return item if kind == "b" else _refuse(spec, array, index)
    if kind == "c" and isinstance(item, complex):
        return item
    if not isinstance(item, int | float):
        _refuse(spec, array, index)
    if kind not in "biu":
        try:
            return float(item)
        except OverflowError:
            _refuse(spec, array, index)
    low, high = _integer_range(spec.dtype)
    if not low <= item <= high or item != math.floor(item):
        _refuse(spec, array, index)
    return int(item)


def _to_integers(spec: TensorSpec, array: Array) -> Array:
    low, high = _integer_range(spec.dtype)
    if array.dtype.kind == "f":
        exact = array.astype(np.float64, copy=False)
        # `high + 1` is a power of two, which a float holds exactly; `high` may not be.
        fits = (exact >= low) & (exact < float(high + 1)) & (exact == np.floor(exact))
    else:
        fits = (array >= low) & (array <= high)
    if not fits.all():
        _refuse(spec, array, int(np.argmin(fits)))
    return array.astype(spec.dtype)


def _to_floats(spec: TensorSpec, array: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = array.astype(spec.dtype)
        infinite = np.isinf(rounded)
    if infinite.any() and (overflowed := infinite & np.isfinite(array)).any():
        _refuse(spec, array, int(np.argmax(overflowed)))
    return rounded


def _integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


def _refuse(spec: TensorSpec, array: Array, index: int) -> NoReturn:
    item = array.flat[index]
    position = [int(i) for i in np.unravel_index(index, array.shape)]
    where = f" at {position}" if position else ""
    if isinstance(item, list | tuple | np.ndarray):
        raise InputError(
            f"input '{spec.name}' is ragged{where}: lists at one depth must have one length."
        )
    raise InputError(f"input '{spec.name}' has {_quote(item)}{where}, expected {_wanted(spec)}.")


def _quote(item: Any) -> str:
    if isinstance(item, _INTEGERS) and abs(int(item)) > 10**_LONGEST_QUOTE:
        return f"an integer of {int(item).bit_length()} bits"
    text = str(item) if isinstance(item, np.number | np.bool_) else reprlib.repr(_plain(item))
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def _plain(item: Any) -> Any:
    return item.item() if isinstance(item, np.generic) else item


def _wanted(spec: TensorSpec) -> str:
    if spec.dtype.kind == "O":
        return "a string"
    if spec.dtype.kind == "b":
        return "true or false (bool)"
    if spec.dtype.kind in "iu":
        low, high = _integer_range(spec.dtype)
        return f"a whole number from {low} to {high} ({spec.dtype.name})"
    return f"a number within the range of {spec.dtype.name}"
