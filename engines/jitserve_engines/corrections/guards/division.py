"""The lowest integer divided by -1, which traps in the processor."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.graph.reading import constant_of, kind_of

_TRAPPING = (ir.DataType.INT32, ir.DataType.INT64)


def guard_divisions(model: ir.Model, nodes: Sequence[ir.Node], editor: Editor) -> None:
    divisions = [node for node in nodes if kind_of(node) in ("Div", "Mod")]
    if any(_element_type(node) is None for node in divisions):
        common.ShapeInferencePass(strict_mode=False, data_prop=False)(model)
    for node in divisions:
        if _element_type(node) in _TRAPPING:
            _guard_division(node, editor)


def _element_type(node: ir.Node) -> ir.DataType | None:
    values = (*node.inputs, *node.outputs)
    return next((value.dtype for value in values if value and value.dtype), None)


def _guard_division(node: ir.Node, editor: Editor) -> None:
    """In place of dividing by -1, divide the negative by 1."""
    dividend, divisor = node.inputs
    dtype = _element_type(node)
    assert dividend is not None and divisor is not None and dtype is not None
    known = constant_of(divisor)
    if (known is not None and not (known == -1).any()) or _is_never_negative(divisor):
        return
    is_minus_one = editor.op("Equal", [divisor, editor.constant(-1, dtype)])
    as_number = editor.op("Cast", [is_minus_one], to=dtype)
    twice = editor.op("Add", [as_number, as_number])
    sign = editor.op("Sub", [editor.constant(1, dtype), twice])
    node.replace_input_with(0, editor.op("Mul", [dividend, sign]))
    node.replace_input_with(1, editor.op("Mul", [divisor, sign]))
    editor.insert_before(node)


def _is_never_negative(value: ir.Value | None, depth: int = 4) -> bool:
    if (known := constant_of(value)) is not None:
        return bool((known >= 0).all())
    if value is None or (node := value.producer()) is None or not depth:
        return False
    kind = kind_of(node)
    if kind == "Max":
        return any(_is_never_negative(each, depth - 1) for each in node.inputs)
    sources = {"Gather": node.inputs[:1], "Where": node.inputs[1:]}.get(kind)
    if sources:
        return all(_is_never_negative(each, depth - 1) for each in sources)
    return kind in ("Shape", "Size")
