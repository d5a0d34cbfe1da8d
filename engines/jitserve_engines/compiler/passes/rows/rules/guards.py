"""Follows checks on the inputs, which may look at all rows and still leave them apart.

A guard gathers from the table [0], so it gives 0 or fails. The server repeats a failed joined run
caller by caller. That leaves one thing to prove: where a caller's run fails, the joined one does.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.rows.facts import Fact, elementwise
from jitserve_engines.compiler.passes.rows.sizes import ZERO
from jitserve_engines.compiler.passes.rows.step import Step
from jitserve_engines.graph.reading import is_guard

# How the result moves when each operand rises.
_SLOPES = {
    "And": (1, 1),
    "Or": (1, 1),
    "Not": (-1,),
    "Greater": (1, -1),
    "GreaterOrEqual": (1, -1),
    "Less": (-1, 1),
    "LessOrEqual": (-1, 1),
}


def follow_guard(step: Step) -> Fact | None:
    """The result, or None to leave the op to its ordinary rule."""
    operands = step.peek()
    if step.kind == "Gather" and is_guard(step.node) and _is_zero_table(operands[0]):
        return _zeros(step[1]) if operands[1].trend >= 0 and not operands[1].counts_rows else None
    if step.kind == "ReduceSum" and operands[0].is_zero and _is_total(step):
        return Fact.of_entries(np.full((1,) * step[0].rank * step.attribute("keepdims", 1), ZERO))
    if not any(fact.trend for fact in operands):
        return None
    if step.kind == "Cast" and _keeps_order(step):
        return step[0]
    if step.kind in _SLOPES and all(fact.trend or fact.is_shared for fact in operands):
        slopes = zip(step.operands(), _SLOPES[step.kind], strict=True)
        trends = {fact.trend * slope for fact, slope in slopes} - {0}
        if len(trends) == 1:
            shape = elementwise(*(Fact(fact.shape) for fact in operands)).shape
            return Fact(shape, trend=trends.pop())
    step.start_over()
    return None


def _is_zero_table(table: Fact) -> bool:
    return table.entries is not None and table.entries.tolist() == [ZERO]


def _zeros(indices: Fact) -> Fact:
    return replace(indices, entries=None, constant=None, trend=0, is_zero=True)


def _is_total(step: Step) -> bool:
    names_axes = len(step.peek()) > 1 or step.attribute("axes")
    return not names_axes and not step.attribute("noop_with_empty_axes")


def _keeps_order(step: Step) -> bool:
    source = step.node.inputs[0]
    if source is not None and source.dtype == ir.DataType.BOOL:
        return True
    # Booleans are reduced as small integers, so look through the pair of casts around that.
    reduction = source.producer() if source else None
    widened = reduction.inputs[0] if reduction and reduction.op_type.startswith("Reduce") else None
    cast = widened.producer() if widened else None
    origin = cast.inputs[0] if cast and cast.op_type == "Cast" else None
    return origin is not None and origin.dtype == ir.DataType.BOOL
