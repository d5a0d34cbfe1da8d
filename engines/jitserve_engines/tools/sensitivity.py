"""Ranks ops by how little int8 in each, alone, changes a function's outputs.

One graph serves for all trials: an extra input says which op is to round its operands.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.compiler.passes.editor import sole_user
from jitserve_engines.corrections.editor import Editor
from jitserve_engines.graph.reading import attribute, constant_of
from jitserve_engines.tensors.signature import Array
from jitserve_engines.tools.deviation import Samples, answers_of, deviations_of, worst

_WEIGHT_STEPS = 64
_ACTIVATION_STEPS = 255

Ranges = Mapping[str, tuple[float, float]]


def safest_first(
    model: ir.Model, nodes: Sequence[ir.Node], ranges: Ranges, samples: Samples
) -> list[ir.Node]:
    """`nodes` in the order of the squared error that each adds for one of its weights."""
    engine = compile_model(_switchable(model, nodes, ranges), rewritten=False)

    def trial(position: int) -> Samples:
        return [[*inputs, np.array(position, np.int64)] for inputs in samples]

    expected = answers_of(engine, trial(-1))
    costs = {
        node: worst(deviations_of(engine, trial(position), expected)) ** 2 / _weight(node).size
        for position, node in enumerate(nodes)
    }
    return sorted(nodes, key=costs.__getitem__)


def _switchable(model: ir.Model, nodes: Sequence[ir.Node], ranges: Ranges) -> ir.Model:
    model = model.clone()
    editor = Editor("trial")
    chosen = ir.val(editor.name(), ir.DataType.INT64, ir.Shape([]))
    model.graph.inputs.append(chosen)
    by_name = {node.name: node for node in model.graph}
    for position, node in enumerate(by_name[each.name] for each in nodes):
        is_chosen = editor.op("Equal", [chosen, editor.constant(position)])
        editor.insert_before(node)
        branches = {
            "then_branch": _branch(editor, _rounded_op(editor, node, ranges)),
            "else_branch": _branch(editor, _same_op(editor, node, node.inputs)),
        }
        switch = ir.node("If", [is_chosen], branches, name=editor.name())
        ir.convenience.replace_nodes_and_values(
            model.graph, node, [node], [switch], node.outputs, switch.outputs
        )
    return model


def _branch(editor: Editor, result: ir.Value) -> ir.Graph:
    result.dtype = ir.DataType.FLOAT
    graph = ir.Graph([], [], nodes=[], name=editor.name())
    editor.append(graph)
    graph.outputs.append(result)
    return graph


def _same_op(editor: Editor, node: ir.Node, operands: Sequence[ir.Value | None]) -> ir.Value:
    attributes = {name: found.value for name, found in node.attributes.items()}
    return editor.op(node.op_type, [value for value in operands if value], **attributes)


def _rounded_op(editor: Editor, node: ir.Node, ranges: Ranges) -> ir.Value:
    data, _, *rest = node.inputs
    assert data is not None
    weight = editor.constant(_rounded_weight(node), ir.DataType.FLOAT)
    result = _same_op(editor, node, [_rounded(editor, data, ranges, data), weight, *rest])
    if node.op_type != "Conv":
        return result
    last = sole_user(node.outputs[0], "Relu") or node
    return _rounded(editor, result, ranges, last.outputs[0])


def _rounded(editor: Editor, value: ir.Value, ranges: Ranges, like: ir.Value) -> ir.Value:
    low, high = ranges.get(str(like.name), (0.0, 0.0))
    step = (max(high, 0) - min(low, 0)) / _ACTIVATION_STEPS
    if not 0 < step < np.inf:
        return value
    size = editor.constant(step, ir.DataType.FLOAT)
    return editor.op("Mul", [editor.op("Round", [editor.op("Div", [value, size])]), size])


def _rounded_weight(node: ir.Node) -> Array:
    weight = _weight(node)
    channel = 0 if node.op_type == "Conv" or attribute(node, "transB") else weight.ndim - 1
    others = tuple(axis for axis in range(weight.ndim) if axis != channel)
    step = np.abs(weight).max(others, keepdims=True) / _WEIGHT_STEPS
    step[step == 0] = 1
    return np.asarray(np.round(weight / step) * step)


def _weight(node: ir.Node) -> Array:
    weight = constant_of(node.inputs[1])
    assert weight is not None
    return weight
