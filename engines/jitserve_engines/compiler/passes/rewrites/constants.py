"""Computes ops on constants, so that the other rewrites see plain weights.

Back ends fold the rest. What would copy a large weight is left alone, since weights are shared.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor
from jitserve_engines.graph.folding import reshape
from jitserve_engines.graph.reading import attributes_of, constant_of, kind_of, stored_tensor
from jitserve_engines.tensors.signature import Array

_LARGEST = 1 << 16
_DTYPES = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT32, ir.DataType.INT64)


def _cast(x: Array, to: int, **_: Any) -> Array | None:
    if to not in _DTYPES:
        return None
    cast = x.astype(ir.DataType(to).numpy())
    return cast if cast.dtype.kind == "f" or (cast == x).all() else None


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *rest: function(x, *rest) if x.dtype.kind == "f" else None


def _broadcasting(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(a: Array, b: Array) -> Any:
        is_plain = a.dtype == b.dtype and np.broadcast(a, b).size <= _LARGEST
        return function(a, b) if is_plain else None

    return compute


_COMPUTES: dict[str, Callable[..., Any]] = {
    "Add": _broadcasting(np.add),
    "Cast": _cast,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis, casting="no"),
    "Div": _on_floats(_broadcasting(np.divide)),
    "Gather": lambda x, at, axis=0: np.take(x, at, axis) if x.size * at.size <= _LARGEST else None,
    "Identity": lambda x: x,
    "Mul": _broadcasting(np.multiply),
    "Neg": np.negative,
    "Reciprocal": _on_floats(np.reciprocal),
    "Reshape": reshape,
    "Sqrt": _on_floats(np.sqrt),
    "Squeeze": lambda x, axes=(): np.squeeze(x, tuple(axes)) if len(axes) else None,
    "Sub": _broadcasting(np.subtract),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}


def fold_constants(editor: Editor, node: ir.Node) -> None:
    compute = _COMPUTES.get(kind_of(node))
    if compute is None or node.outputs[0].is_graph_output():
        return
    tensors = map(stored_tensor, node.inputs)
    if not all(t is not None and t.size <= _LARGEST and t.dtype in _DTYPES for t in tensors):
        return
    attributes = attributes_of(node)
    try:
        result = compute(*map(constant_of, node.inputs), **attributes)
    except (IndexError, TypeError, ValueError):
        return  # It may lie in a branch that never runs, so let the run report it.
    if result is not None:
        editor.replace(node.outputs[0], editor.constant(np.asarray(result)))
