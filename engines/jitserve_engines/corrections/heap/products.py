"""What a product takes from the heap: a record for each matrix of its batch.

That matters only beside tiny matrices. A check would slow every transformer, so one is added only
where neither the shapes nor the model around the product show the records to be small beside them.
"""

import math
from collections import deque

import onnx_ir as ir

from jitserve_engines.corrections.facts import Operand, Operands
from jitserve_engines.corrections.heap.amounts import Amount, Amounts, is_covered
from jitserve_engines.graph.reading import constant_of, kind_of, operand, stored_tensor

# Where each has its second matrix.
KINDS = {
    "MatMul": 1,
    "MatMulInteger": 1,
    "QLinearMatMul": 3,
    "com.microsoft.DynamicQuantizeMatMul": 1,
    "com.microsoft.FusedMatMul": 1,
    "com.microsoft.MatMulInteger16": 1,
    "com.microsoft.MatMulIntegerToFloat": 1,
    "com.microsoft.TransposeMatMul": 1,
}
_LAYERS = {**KINDS, "Conv": 1, "ConvInteger": 1, "Gemm": 1, "QLinearConv": 3}
_KEEP_A_WEIGHT = ("Cast", "DequantizeLinear", "Identity")
_RECORD_BYTES, _QUANTISED_RECORD_BYTES = 96, 192
_MOST_AXES = 10
_FURTHEST_LAYER = 64  # In nodes.
_USUAL_HEAD = 32


def may_need(node: ir.Node) -> bool:
    """All rows that meet one matrix are a single product, unless they are transposed first."""
    first, second = operand(node, 0), operand(node, KINDS[kind_of(node)])
    if first is None or second is None:
        return False
    shape = _stored_shape(second) or second.shape
    is_transposed = node.attributes.get_int("transA") or _op_of(first) == "Transpose"
    is_widened = node.op_type == "MatMulInteger16"
    return shape is None or len(shape) != 2 or bool(is_transposed) or is_widened


def records(op: Operands, amounts: Amounts) -> Amount:
    first, second = op[0], op[KINDS[kind_of(op.node)]]
    if op.node.op_type == "MatMulInteger16":  # It also widens both matrices.
        copies = (amounts.of(first.size) + amounts.of(second.size)) * 8
        return copies + _count(op, first, second, amounts) * _RECORD_BYTES
    is_quantised = "DequantizeLinear" in (_op_of(first.value), _op_of(second.value))
    is_plain = op.node.op_type in ("MatMul", "FusedMatMul", "TransposeMatMul") and not is_quantised
    nbytes = _RECORD_BYTES if is_plain else _QUANTISED_RECORD_BYTES
    if not may_need(op.node) or _is_dwarfed(op, first, second, nbytes):
        return amounts.of(0)
    return _count(op, first, second, amounts) * nbytes


def _count(op: Operands, first: Operand, second: Operand, amounts: Amounts) -> Amount:
    ranks = [each.rank.known for each in (first, second)]
    if None in ranks:
        return amounts.computed(lambda: _count_at_any_rank(op, first, second))
    count, moved = amounts.of(1), [op.attribute(f"transBatch{side}", 0) for side in "AB"]
    for axis in range(3, max(rank or 0 for rank in ranks) + 1):
        lengths = first.length(moved[0] - axis), second.length(moved[1] - axis)
        count *= amounts.of(lengths[0]).at_least(amounts.of(lengths[1]))
    return count


def _count_at_any_rank(op: Operands, first: Operand, second: Operand) -> ir.Value:
    add, constant = op.editor.op, op.editor.constant

    def batch(each: Operand, moved: int) -> ir.Value:
        lengths = add("Concat", [constant([1] * _MOST_AXES), add("Shape", [each.value])], axis=0)
        leading = add("Gather", [lengths, constant(range(moved - _MOST_AXES, moved - 2))])
        return add("Cast", [leading], to=ir.DataType.FLOAT)

    moved = [op.attribute(f"transBatch{side}", 0) for side in "AB"]
    return add("ReduceProd", [add("Max", list(map(batch, (first, second), moved)))], keepdims=0)


def _is_dwarfed(op: Operands, first: Operand, second: Operand, nbytes: int) -> bool:
    is_turned = any(name.startswith("trans") for name in op.node.attributes)
    rows, columns = (
        each.length(axis).known if not is_turned and each.rank.known != 1 else None
        for each, axis in ((first, -2), (second, -1))
    )
    floats = (rows or 1) * (columns or 1)
    if is_covered(nbytes, 4 * floats):
        return True
    if _may_pair_up(first, second):
        return False
    inner = None if is_turned else first.length(-1).known or second.length(-2).known
    floats += (inner or 0) * min(rows or 1, columns or 1)
    return is_covered(nbytes, 4 * floats) or _is_attention_of_a_wide_model(op, inner, nbytes)


def _may_pair_up(first: Operand, second: Operand) -> bool:
    """Whether each is broadcast over an open axis of the other, so that neither has the batch."""
    ranks = [each.rank.known or 0 for each in (first, second)]
    axes = range(-max(ranks), -2)
    pairs = [(first.length(axis).known, second.length(axis).known) for axis in axes]
    return (1, None) in pairs and (None, 1) in pairs


def _is_attention_of_a_wide_model(op: Operands, inner: int | None, nbytes: int) -> bool:
    """A token has at most one record for each head, and also passes through the widest layer."""
    heads = _heads(op[KINDS[kind_of(op.node)]].value, inner) or _heads(op[0].value, inner)
    widths = (width for node in op.node.graph or () for width in _widths(node))
    return heads is not None and any(is_covered(nbytes * heads, 2 * 4 * each) for each in widths)


def _heads(value: ir.Value, inner: int | None) -> float | None:
    """Into how many the nearest layer's result is split on its way to `value`. None without one."""
    ahead: deque[tuple[ir.Value, int | None]] = deque([(value, None)])
    for _ in range(_FURTHEST_LAYER):
        if not ahead:
            break
        value, head = ahead.popleft()
        if (node := value.producer()) is None or node.op_type in ("Shape", "Size"):
            continue
        if widths := _widths(node):
            return max(1, min(widths) / head) if head else 1
        is_split = node.op_type == "Reshape"
        if is_split and head is None:
            head = _last_entry(operand(node, 1)) or inner or _USUAL_HEAD
        given = node.inputs[:1] if is_split else node.inputs
        ahead += [(each, head) for each in given if each and stored_tensor(each) is None]
    return None


def _last_entry(sizes: ir.Value | None) -> int | None:
    """Of the new shape of a Reshape, if it is a fixed size."""
    while (node := sizes and sizes.producer()) and node.op_type in ("Cast", "Concat", "Unsqueeze"):
        sizes = node.inputs[-1 if node.op_type == "Concat" else 0]
    known = constant_of(sizes)
    return int(known.flat[-1]) if known is not None and known.size and known.flat[-1] > 0 else None


def _widths(node: ir.Node) -> tuple[int, ...]:
    """The features that a layer with stored weights takes and gives. Empty for any other node."""
    if node.op_type == "MatMulNBits":
        return node.attributes.get_int("K", 1), node.attributes.get_int("N", 1)
    position = _LAYERS.get(kind_of(node))
    shape = None if position is None else _stored_shape(operand(node, position))
    if shape is None or len(shape) < 2 or not math.prod(shape):
        return ()
    return shape[:1] if "Conv" in node.op_type else shape[-2:]


def _stored_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    while value and (node := value.producer()) and node.op_type in _KEEP_A_WEIGHT:
        value = node.inputs[0]
    tensor = stored_tensor(value)
    return None if tensor is None else tuple(tensor.shape.numpy())


def _op_of(value: ir.Value) -> str | None:
    return None if (node := value.producer()) is None else node.op_type
