"""Runs an LSTM or GRU again, exactly, in the calls where its gates have closed.

onnxruntime's kernels have the fast sigmoid built in, and a loop of plain ops is several times as
slow. So the kernel runs first, and its results tell whether the loop is needed.
"""

import functools
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from jitserve_engines.corrections.accuracy.cells import LENGTHS, directions_of, looped
from jitserve_engines.corrections.accuracy.exposure import Exposure
from jitserve_engines.corrections.accuracy.kernels import FAST_ERROR
from jitserve_engines.corrections.editor import Editor
from jitserve_engines.corrections.reading import entries_of
from jitserve_engines.corrections.terms import Term, subgraph, take_over
from jitserve_engines.graph.reading import all_nodes, attribute, is_used, kind_of, operand

_MARK = "jitserve.rerun"
_OLDEST_OPSET = 9
_OPSET_OF_AXES_AS_OPERAND = 13
_USUAL_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"]}
_SMALL, _TINY, _LOST = 1e-2, 1e-4, 1e-7
_FAINT_STEP = 1e-3
_CLOSING_NORM = 16  # With such rows of weights, a gate's operand is below -8 in a quarter of cases.


def is_gated(node: ir.Node, opset: int) -> bool:
    """Whether it is an LSTM or GRU of the usual kind."""
    usual = _USUAL_ACTIVATIONS.get(kind_of(node))
    if usual is None or opset < _OLDEST_OPSET or len(node.inputs) < 3 or None in node.inputs[:3]:
        return False
    usual = usual * len(directions_of(node))
    if [name.lower() for name in attribute(node, "activations", usual)] != usual:
        return False
    is_unusual = any(attribute(node, name) for name in ("clip", "input_forget", "layout"))
    return not is_unusual and attribute(node, "hidden_size", 0) > 0


def exposed_results(node: ir.Node, exposure: Exposure) -> dict[int, bool]:
    """The positions of the results whose error can show, and whether that of one unit can."""
    return {
        position: exposure.shows(result, FAST_ERROR, is_rare=True)
        for position, result in enumerate(node.outputs)
        if exposure.shows(result, FAST_ERROR)
    }


def always_closes(node: ir.Node) -> bool:
    """Whether its recurrent weights are so large that nearly every call would run again."""
    if (weights := entries_of(operand(node, 2))) is None:
        return False
    typical = float(np.median(np.abs(weights.ravel()[:: max(1, weights.size >> 12)])))
    return bool(typical * attribute(node, "hidden_size") ** 0.5 > _CLOSING_NORM)


def replace_with_loop(node: ir.Node, dtype: ir.DataType, opset: int, editor: Editor) -> None:
    """The kernel's run would be wasted, and its weights held beside those of the loop."""
    assert node.graph is not None
    exact = looped(node, dtype, opset, editor, is_rare=False)
    for result, term in zip(node.outputs, exact, strict=False):
        if is_used(result):
            take_over(result, term.value)
    for new in editor.insert_after(node):
        new.metadata_props.update(node.metadata_props)
    node.graph.remove(node, safe=True)


def add_rerun(
    node: ir.Node, exposed: Mapping[int, bool], dtype: ir.DataType, opset: int, editor: Editor
) -> None:
    exact_editor, fast_editor = Editor(editor.name()), Editor(editor.name())
    exact = looped(node, dtype, opset, exact_editor, is_rare=True)
    results = [node.outputs[position] for position in exposed]
    chosen = [ir.val(editor.name()) for _ in results]
    for result, stand_in in zip(results, chosen, strict=True):
        take_over(result, stand_in)
    fast = [Term(editor, result, dtype) for result in results]
    signs = [
        _has_closed(node, result.cast(ir.DataType.FLOAT), by_unit, position == 0, opset)
        for result, (position, by_unit) in zip(fast, exposed.items(), strict=True)
    ]
    choice = functools.reduce(lambda a, b: a.op("Or", b), signs).op(
        "If",
        then_branch=subgraph(exact_editor, [], [exact[position] for position in exposed]),
        else_branch=subgraph(fast_editor, [], fast),
    )
    for stand_in, final in zip(chosen, choice.results(len(chosen)), strict=True):
        take_over(stand_in, final.value)
    inserted = editor.insert_after(node)
    for new in inserted:
        new.metadata_props.update(node.metadata_props)
    inserted[-1].name = f"{_MARK} {editor.name()}"


def drop_reruns(model: ir.Model) -> None:
    """For a back end whose own gates are exact."""
    choices = [node for node in all_nodes(model.graph) if (node.name or "").startswith(_MARK)]
    for choice in choices:
        fast = choice.attributes["else_branch"].as_graph()
        for result, copy in zip(choice.outputs, fast, strict=True):
            assert copy.inputs[0] is not None
            take_over(result, copy.inputs[0])
        for inner in (n for found in choice.attributes.values() for n in found.value.all_nodes()):
            inner.resize_inputs(0)
    if choices:
        RemoveUnusedNodesPass()(model)


def _has_closed(node: ir.Node, result: Term, by_unit: bool, is_steps: bool, opset: int) -> Term:
    """Whether some row has more tiny entries than chance makes, or else a step with no others.

    Rows are judged apart, so that what a call is batched with cannot hide its closed gates.
    """
    width, editor = attribute(node, "hidden_size"), result.editor
    lengths = operand(node, LENGTHS) if is_steps else None

    def total(x: Term, axes: list[int]) -> Term:
        if opset < _OPSET_OF_AXES_AS_OPERAND:
            return x.op("ReduceSum", axes=axes, keepdims=0)
        return x.op("ReduceSum", editor.constant(axes), keepdims=0)

    def count(sizes: Term, limit: float) -> Term:
        """In each row, the entries below `limit`, but for the zeros after its end."""
        axes = ([0, 1] if is_steps else [0]) + [2 + is_steps] * by_unit
        if lengths is None:
            return total(_as_float(sizes.op("Less", limit)), axes)
        per_step = len(directions_of(node)) * (width if by_unit else 1)
        above = total(_as_float(sizes.op("Greater", limit)), axes)
        return _as_float(sizes.term(lengths)) * per_step - above

    sizes = result.op("Abs")
    if by_unit:
        # Of the small values that merely cross 0, 1 in 100 is tiny and 1 in 100,000 is lost.
        small, tiny, lost = (count(sizes, limit) for limit in (_SMALL, _TINY, _LOST))
        by_chance = small / 32 + min(width / 32, 3)
        closed = tiny.op("Greater", by_chance).op("Or", lost.op("Greater", small / 256))
    else:
        closed = count(total(sizes, [2 + is_steps]), _FAINT_STEP * width).op("Greater", 0)
    return _as_float(closed).op("ReduceSum", keepdims=0).op("Greater", 0)


def _as_float(x: Term) -> Term:
    return x.op("Cast", to=ir.DataType.FLOAT)
