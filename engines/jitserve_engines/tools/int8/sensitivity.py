"""Ranks products by how little int8 in each, alone, changes a function's outputs.

One graph serves for all trials: an extra input says which one is to be rounded.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.compiler.passes.editor import Editor
from jitserve_engines.graph.reading import all_nodes, kind_of
from jitserve_engines.tools.deviation import Samples, answers_of, deviations_of, worst
from jitserve_engines.tools.int8.calibration import showing
from jitserve_engines.tools.int8.products import KINDS, Product
from jitserve_engines.tools.int8.writing import Plan, Writer

_CHOOSING = ("NonMaxSuppression", "NonZero", "TopK", "ArgMax", "ArgMin", "Loop")


def safest_first(
    model: ir.Model, plans: Sequence[Plan], savings: Mapping[Product, float], samples: Samples
) -> list[Plan]:
    """In the order of the squared error that each adds for the time that it saves."""
    if any(node.op_type in _CHOOSING for node in all_nodes(model.graph)):
        model = showing(model, _last_products(model, plans))  # Its own outputs jump, or stay.
    engine = compile_model(_switchable(model, plans), rewritten=False)

    def trial(position: int) -> Samples:
        return [[*inputs, np.array(position, np.int64)] for inputs in samples]

    expected = answers_of(engine, trial(-1))
    costs = [
        worst(deviations_of(engine, trial(position), expected)) ** 2 / savings[plan.product]
        for position, plan in enumerate(plans)
    ]
    return [plans[position] for position in np.argsort(costs, kind="stable")]


def _last_products(model: ir.Model, plans: Sequence[Plan]) -> list[str]:
    """The results of those that follow a planned one and lead to no other, before any choice."""
    planned = {plan.product.name for plan in plans}
    latest: dict[ir.Node, set[ir.Node]] = {}
    last: dict[ir.Node, None] = {}
    for node in model.graph:
        before = {each for source in node.predecessors() for each in latest.get(source, ())}
        if node.name in planned or (before and kind_of(node) in KINDS):
            last = {each: None for each in (*last, node) if each not in before}
            before = {node}
        latest[node] = set() if node.op_type in _CHOOSING else before
    results = (node.outputs[0] for node in last)
    return [str(each.name) for each in results if each.dtype in (ir.DataType.FLOAT, None)]


def _switchable(model: ir.Model, plans: Sequence[Plan]) -> ir.Model:
    model = model.clone()
    chosen = ir.val("trial#", ir.DataType.INT64, ir.Shape([]))
    model.graph.inputs.append(chosen)
    editor, by_name = Editor(model), {node.name: node for node in model.graph}
    for position, plan in enumerate(plans):
        node = by_name[plan.product.name]
        rounded, exact = Writer(editor).product(node, plan), editor.like(node, *node.inputs)
        is_chosen = editor.op("Equal", chosen, np.array(position, np.int64))
        editor.replace(node.outputs[0], editor.op("Where", is_chosen, rounded, exact))
    return model
