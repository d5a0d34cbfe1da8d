"""Writes entries at computed positions, for the ops that do so.

All of it uses ScatterElements, which applies repeated indices in order, as Paddle does on a CPU.
onnxruntime spreads ScatterND's rows over threads, so there repeated indices would race.
"""

from jitserve_engines.compiler.lowering.checks import named, within
from jitserve_engines.compiler.lowering.registry import Refusal
from jitserve_engines.compiler.lowering.sizes import along
from jitserve_engines.graph import GraphBuilder, Tensor

_REDUCTIONS = {
    **{"assign": "none", "add": "add", "sum": "add", "mean": "mean"},
    **{"mul": "mul", "multiply": "mul", "amax": "max", "max": "max", "amin": "min", "min": "min"},
}


def reduction_named(name: str) -> str:
    if name.lower() not in _REDUCTIONS:
        raise Refusal(f"reduction '{name}' is not supported")
    return _REDUCTIONS[name.lower()]


def put(
    g: GraphBuilder, x: Tensor, indices: Tensor, values: Tensor, axis: int, reduction: str
) -> Tensor:
    if reduction != "none" and x.is_float and x.dtype.itemsize == 2:  # No kernel reduces these.
        wide = put(g, g.cast(x, "float32"), indices, g.cast(values, "float32"), axis, reduction)
        return g.cast(wide, x.dtype)
    operands, expects = (x, indices, g.cast(values, x.dtype)), within(g, indices, x.shape[axis])
    return g.op("ScatterElements", *operands, axis=axis, reduction=reduction, expects=expects)


def combine(
    g: GraphBuilder,
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    axis: int,
    reduction: str,
    include_self: bool = True,
) -> Tensor:
    """Without `include_self`, an entry that is written to forgets what it held."""
    if reduction == "mean":
        total = combine(g, x, indices, values, axis, "add", include_self)
        return total / counts_at(g, x, indices, axis, int(include_self))
    if not include_self and reduction != "none":
        neutral = {"add": 0, "mul": 1}.get(reduction)
        start = values if neutral is None else g.full(g.shape(indices), neutral, x.dtype)
        x = put(g, x, indices, start, axis, "none")
    return put(g, x, indices, values, axis, reduction)


def counts_at(g: GraphBuilder, x: Tensor, indices: Tensor, axis: int, start: int = 0) -> Tensor:
    """How many values each entry is the mean of: at least 1."""
    counts, ones = g.full(g.shape(x), start, "int32"), g.full(g.shape(indices), 1, "int32")
    return g.cast(g.op("Max", put(g, counts, indices, ones, axis, "add"), 1), x.dtype)


def spread(g: GraphBuilder, index: Tensor, values: Tensor, axis: int = 0) -> Tensor:
    """One index for each slice of `values` becomes one for each entry."""
    expects = f"as many {named(g, 'indices', index)} as there are values for them"
    index = g.op("Reshape", index, g.shape(values, axis, axis + 1), allowzero=1, expects=expects)
    return g.op("Expand", along(g, index, axis, values.rank), g.shape(values))


def add_at(g: GraphBuilder, values: Tensor, positions: Tensor, length: Tensor | int) -> Tensor:
    """Sum the last axis of `values` into a new one of `length`, at `positions`."""
    zeros = g.full([g.shape(values, 0, -1), length], 0, values.dtype)
    index = g.op("Expand", positions, g.shape(values))
    return g.op("ScatterElements", zeros, index, values, axis=-1, reduction="add")
