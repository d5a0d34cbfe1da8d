"""Computes small results while the graph is built.

Paddle passes axes, shapes and bounds as tensors, and a lowering often needs their values. This is
not an optimiser: it covers the ops that such values go through.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from jitserve_engines.graph.tensor import Tensor, TensorArray
from jitserve_engines.tensors.signature import DYNAMIC, Array, DType

SMALL = 256


def _slice(x: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for n, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[n])
        # Going backwards, ONNX clamps the start to the first element where Python gives nothing.
        index[axis] = slice(max(int(starts[n]), -x.shape[axis]), int(ends[n]), step)
    return x[tuple(index)]


def reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape)])


def _divide(x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x: Array, axes: Any = (), keepdims: int = 1) -> Any:
        chosen = None if axes is None or not len(axes) else tuple(axes)
        return function(x, axis=chosen, keepdims=bool(keepdims))

    return reduce


def _fill(shape: Array, value: ir.TensorProtocol) -> Array:
    return np.broadcast_to(value.numpy().reshape(()), tuple(shape))


# These only move their first operand's entries (all operands', for Concat), known or not.
_MOVES: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Reshape": reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes)),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}

_COMPUTES: dict[str, Callable[..., Any]] = {
    **_MOVES,
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to: x,
    "Ceil": np.ceil,
    "ConstantOfShape": _fill,
    "Div": _divide,
    "Equal": np.equal,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *parts: np.max(np.broadcast_arrays(*parts), axis=0),
    "Min": lambda *parts: np.min(np.broadcast_arrays(*parts), axis=0),
    "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Sub": np.subtract,
    "Where": np.where,
    "Xor": np.logical_xor,
}


def entries_of(tensor: Tensor | None) -> Array | None:
    """A small integer tensor's entries as objects, None where they are not known."""
    if tensor is None or isinstance(tensor, TensorArray) or tensor.dtype.kind != "i":
        return None
    if not _is_small(tensor.known_shape):
        return None
    if tensor.constant is not None:
        return tensor.constant.astype(object)
    return np.full(tensor.shape, None) if tensor.entries is None else tensor.entries


def fold(
    op_type: str, operands: Sequence[Tensor | None], attributes: Mapping[str, Any], result: Tensor
) -> Array | None:
    """Return the result's contents if they are known. If only some are, note them on `result`."""
    if isinstance(result, TensorArray) or not _is_small(result.known_shape):
        return None
    try:
        with np.errstate(all="raise", under="ignore"):
            return _fold(op_type, operands, attributes, result)
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None  # It may lie in a branch that never runs, so let the run report it.


def _fold(
    op_type: str, operands: Sequence[Tensor | None], attributes: Mapping[str, Any], result: Tensor
) -> Array | None:
    if op_type in _COMPUTES and all(_is_constant(operand) for operand in operands):
        if result.dtype.kind == "O" or any(_is_text(operand) for operand in operands):
            return None
        arrays = [None if operand is None else operand.constant for operand in operands]
        return _typed(_COMPUTES[op_type](*arrays, **attributes), result.dtype)
    if result.dtype.kind != "i" or (entries := _entries(op_type, operands, attributes)) is None:
        return None
    if all(entry is not None for entry in entries.flat):
        return _typed(entries.astype(np.int64), result.dtype)
    fits = np.iinfo(result.dtype)
    if all(entry is None or fits.min <= entry <= fits.max for entry in entries.flat):
        result.entries = entries
    return None


def _entries(
    op_type: str, operands: Sequence[Tensor | None], attributes: Mapping[str, Any]
) -> Array | None:
    first = operands[0] if operands else None
    if op_type in ("Shape", "Size") and first is not None and first.known_shape is not None:
        sizes = [None if size == DYNAMIC else size for size in first.shape]
        if op_type == "Size":
            return np.array(None if None in sizes else math.prod(first.shape), object)
        return np.array(sizes[attributes.get("start") : attributes.get("end")], object)
    if op_type == "Cast":
        return entries_of(first)
    if op_type not in _MOVES:
        return None
    count = len(operands) if op_type == "Concat" else 1
    moved = [entries_of(operand) for operand in operands[:count]]
    if any(part is None for part in moved) or not all(map(_is_constant, operands[count:])):
        return None
    rest = [None if operand is None else operand.constant for operand in operands[count:]]
    return np.asarray(_MOVES[op_type](*moved, *rest, **attributes), object)


def _typed(contents: Any, dtype: DType) -> Array:
    return np.asarray(contents).astype(dtype, order="C")


def _is_constant(operand: Tensor | None) -> bool:
    return operand is None or operand.constant is not None


def _is_text(operand: Tensor | None) -> bool:
    return operand is not None and operand.dtype.kind == "O"


def _is_small(shape: tuple[int, ...] | None) -> bool:
    return shape is not None and DYNAMIC not in shape and math.prod(shape) <= SMALL
