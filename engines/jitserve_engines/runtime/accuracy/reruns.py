"""Runs an LSTM or GRU again, exactly, in the calls where its gates have closed.

onnxruntime's kernels have the fast sigmoid built in, and a loop of plain ops is several times as
slow. So the kernel runs first, and its results tell whether the loop is needed.
"""

import functools
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from jitserve_engines.runtime.accuracy.cells import LENGTHS, directions_of, looped
from jitserve_engines.runtime.accuracy.exposure import Exposure
from jitserve_engines.runtime.accuracy.kernels import FAST_ERROR
from jitserve_engines.runtime.accuracy.reading import attribute, kind_of, operand
from jitserve_engines.runtime.accuracy.terms import Term, subgraph, take_over
from jitserve_engines.runtime.guards import Editor

_MARK = "jitserve.rerun"
_OLDEST_OPSET = 9
_USUAL_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"]}
_TINY, _SMALL = 1e-4, 1e-2
_MOST_BY_CHANCE = 1 / 32
"""Of the small values that are merely crossing zero, 1 in 100 is tiny."""
_FAINT_STEP = 1e-3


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


def add_rerun(
    node: ir.Node, exposed: Mapping[int, bool], dtype: ir.DataType, opset: int, editor: Editor
) -> None:
    exact_editor, fast_editor = Editor(editor.name()), Editor(editor.name())
    exact = looped(node, dtype, opset, exact_editor)
    results = [node.outputs[position] for position in exposed]
    chosen = [ir.val(editor.name()) for _ in results]
    for result, stand_in in zip(results, chosen, strict=True):
        take_over(result, stand_in)
    fast = [Term(editor, result, dtype) for result in results]
    signs = [
        _has_closed(node, result.cast(ir.DataType.FLOAT), position, by_unit)
        for result, (position, by_unit) in zip(fast, exposed.items(), strict=True)
    ]
    choice = functools.reduce(lambda a, b: a.op("Or", b), signs).op(
        "If",
        then_branch=subgraph(exact_editor, [], [exact[position] for position in exposed]),
        else_branch=subgraph(fast_editor, [], fast),
    )
    for stand_in, result in zip(chosen, choice.results(len(chosen)), strict=True):
        take_over(stand_in, result.value)
    inserted = editor.insert_after(node)
    for new in inserted:
        new.metadata_props.update(node.metadata_props)
    inserted[-1].name = f"{_MARK} {editor.name()}"


def drop_reruns(model: ir.Model) -> None:
    """For a back end whose own gates are exact."""
    choices = [node for node in model.graph.all_nodes() if (node.name or "").startswith(_MARK)]
    for choice in choices:
        fast = choice.attributes["else_branch"].as_graph()
        for result, copy in zip(choice.outputs, fast, strict=True):
            assert copy.inputs[0] is not None
            take_over(result, copy.inputs[0])
        for inner in (n for found in choice.attributes.values() for n in found.value.all_nodes()):
            inner.resize_inputs(0)
    if choices:
        RemoveUnusedNodesPass()(model)


def _has_closed(node: ir.Node, result: Term, position: int, by_unit: bool) -> Term:
    """Whether too many entries are tiny, or else whether all units of some step are."""
    width, size = attribute(node, "hidden_size"), result.op("Abs")
    if by_unit:
        tiny, small = (_count(node, size, limit, position, width) for limit in (_TINY, _SMALL))
        return tiny.op("Greater", small * _MOST_BY_CHANCE)
    means = size.op("MatMul", size.editor.constant(np.full(width, 1 / width), size.dtype))
    return _count(node, means, _FAINT_STEP, position, 1).op("Greater", 0)


def _count(node: ir.Node, sizes: Term, limit: float, position: int, per_step: int) -> Term:
    """How many are below `limit`, but for the zeros after the end of a sequence."""
    lengths = operand(node, LENGTHS) if position == 0 else None
    if lengths is None:
        return _total(sizes.op("Less", limit))
    steps = _total(sizes.term(lengths)) * (len(directions_of(node)) * per_step)
    return steps - _total(sizes.op("Greater", limit))


def _total(x: Term) -> Term:
    return x.op("Cast", to=ir.DataType.FLOAT).op("ReduceSum", keepdims=0)
