"""Reductions and scatters to the extreme of floats, in which onnxruntime may skip a NaN."""

import math

import onnx_ir as ir

from jitserve_engines.corrections.reading import is_foreign, readers
from jitserve_engines.corrections.specification.form import Form
from jitserve_engines.corrections.terms import Term
from jitserve_engines.graph.reading import attribute, attributes_of, constant_of, operand

_HAS_WHERE = 9
_FLOAT = ir.DataType.FLOAT


def may_lose_nan(node: ir.Node) -> bool:
    return _may_take_floats(node) and not _only_steadies_a_softmax(node)


def scatters_extremes(node: ir.Node) -> bool:
    is_whole = len(node.inputs) == 3 and all(node.inputs)
    return (
        is_whole and attribute(node, "reduction", "") in ("max", "min") and _may_take_floats(node)
    )


def keep_nan(form: Form) -> None:
    """The sum of magnitudes is NaN only where there is one."""
    x = form.operand()
    extreme, witness = form.applied_to(x), form.reduced("ReduceL1", x)
    if form.opset < _HAS_WHERE:
        form.replace_with(extreme - witness.op("Tanh") * 0)
        return
    is_nan = witness.op("Cast", to=_FLOAT).op("IsNaN")
    form.replace_with(is_nan.op("Where", witness, extreme))


def scatter_nan(form: Form) -> None:
    """A second scatter marks the places that a NaN has reached."""
    data, indices, updates = map(form.operand, range(3))
    extreme = form.applied_to(data)
    had, given = map(_marks_of_nan, (data, updates))
    attributes = attributes_of(form.node)
    marks = had.op(form.node.op_type, indices, given, **attributes | {"reduction": "add"})
    nan = Term(form.editor, marks.value, _FLOAT).term(math.nan).op("CastLike", data)
    form.replace_with(marks.op("Cast", to=ir.DataType.BOOL).op("Where", nan, extreme))


def _marks_of_nan(x: Term) -> Term:
    """Its type may be unknown, and turn out to be an integer."""
    return x.op("Cast", to=_FLOAT).op("IsNaN").op("Cast", to=_FLOAT)


def _may_take_floats(node: ir.Node) -> bool:
    x = operand(node, 0)
    return is_foreign(node) and x is not None and (x.dtype is None or x.dtype.is_floating_point())


def _only_steadies_a_softmax(node: ir.Node) -> bool:
    """There, a NaN reaches every result through the sum of the exponentials."""
    shifted = _sole_reader(node, "Sub")
    if not shifted or shifted.inputs[0] is not node.inputs[0] or _axes(node) is None:
        return False
    if not (powers := _sole_reader(shifted, "Exp")):
        return False
    users = list(readers(powers.outputs[0]))
    sums = [u for u in users if u and u.op_type == "ReduceSum" and _axes(u) == _axes(node)]
    totals = [total.outputs[0] for total in sums]
    return all(u and (u in sums or (u.op_type == "Div" and u.inputs[1] in totals)) for u in users)


def _sole_reader(node: ir.Node, op_type: str) -> ir.Node | None:
    users = list(readers(node.outputs[0]))
    return users[0] if len(users) == 1 and users[0] and users[0].op_type == op_type else None


def _axes(node: ir.Node) -> list[int] | None:
    """None unless they are known and kept."""
    if not attribute(node, "keepdims", 1):
        return None
    known = constant_of(operand(node, 1))
    return list(attribute(node, "axes", ()) if known is None else known.ravel()) or None
