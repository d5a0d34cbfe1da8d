"""The most that each kernel of onnxruntime 1.32 takes from the heap, in bytes.

`python -m benchmarks.heap_use` compares these with what they do take.
"""

import math
from collections.abc import Callable

import onnx_ir as ir

from jitserve_engines.corrections.facts import Operands
from jitserve_engines.corrections.heap import products, reductions
from jitserve_engines.corrections.heap.amounts import INDEX_BYTES, Amount, Amounts, is_covered
from jitserve_engines.graph.reading import kind_of, operand, stored_tensor
from jitserve_engines.runtime.cores import usable_cores

Rule = Callable[[Operands, Amounts], Amount]

_FLOAT = ir.DataType.FLOAT
_TAKE_LISTS = (
    "ConstantOfShape",
    "Expand",
    "Pad",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Unsqueeze",
)
_TABLE_BYTES = 16
_TRANSFORM_TABLES = 16
_SORTS_ALL_FROM = 0.725  # TopK keeps a heap of k entries while k is below n to this power.


def may_need(node: ir.Node) -> bool:
    """Before shapes are inferred."""
    if (kind := kind_of(node)) in products.KINDS:
        return products.may_need(node)
    if kind in _TAKE_LISTS:
        return any(map(_is_a_callers_list, node.inputs[kind != "ConstantOfShape" :]))
    if kind == "BatchNormalization":
        return stored_tensor(operand(node, 1)) is None
    return reductions.may_need(node) if kind in reductions.KINDS else kind in RULES


def _is_a_callers_list(value: ir.Value | None) -> bool:
    is_given = value is not None and value.is_graph_input() and stored_tensor(value) is None
    return is_given and not (value and value.shape is not None and value.shape.is_static())


def _copied_lists(op: Operands, amounts: Amounts) -> Amount:
    """It copies its sizes or axes, twice, before it sees that they are too many."""
    lists = op.given()[op.node.op_type != "ConstantOfShape" :]
    sizes = (amounts.of(each.size) for each in lists if _is_a_callers_list(each.value))
    return sum(sizes, amounts.of(0)) * (2 * INDEX_BYTES)


def _non_zero(op: Operands, amounts: Amounts) -> Amount:
    add = op.editor.op

    def count() -> ir.Value:
        flags = add("Cast", [op[0].value], to=ir.DataType.BOOL)
        return add("ReduceSum", [add("Cast", [flags], to=ir.DataType.INT32)], keepdims=0)

    found = amounts.computed(count).at_most(amounts.of(op[0].size))
    return found * (amounts.of(op[0].rank).at_least(1) * INDEX_BYTES)


def _unique(op: Operands, amounts: Amounts) -> Amount:
    size, dtype = amounts.of(op[0].size), op[0].value.dtype
    if (axis := op.attribute("axis")) is not None:
        return amounts.of(op[0].length(axis)) * 200 + size * 2 * _item_bytes(op[0].value)
    distinct = size
    if dtype is not None and dtype.is_integer():  # Labels repeat.
        add = op.editor.op
        lowest = amounts.largest_computed(
            lambda: add("Neg", [add("Cast", [op[0].value], to=_FLOAT)])
        )
        distinct = size.at_most(amounts.largest(op[0]) + lowest + 1)
    return size * 3 * INDEX_BYTES + distinct * 128


def _top_k(op: Operands, amounts: Amounts) -> Amount:
    k = amounts.of(op.attribute("k")) if op.attribute("k") else amounts.largest(op[1])
    row = amounts.of(op[0].length(op.attribute("axis", -1))).at_most(k ** (1 / _SORTS_ALL_FROM))
    return (row * usable_cores()).at_most(amounts.of(op[0].size)) * INDEX_BYTES


def _suppression(op: Operands, amounts: Amounts) -> Amount:
    batch, classes, boxes = (amounts.of(op[1].length(axis)) for axis in range(3))
    kept = boxes.at_most(amounts.largest(op[2])) if op.given(2) else amounts.of(0)
    return boxes * 16 + batch * classes * kept * 48


def _offsets(op: Operands, amounts: Amounts) -> Amount:
    return amounts.of(op[1].size) / amounts.of(op[1].length(-1)) * INDEX_BYTES


def _per_entry(position: int, nbytes: int) -> Rule:
    return lambda op, amounts: amounts.of(op[position].size) * nbytes


def _sampled_points(op: Operands, amounts: Amounts) -> Amount:
    points = amounts.of(op[1].length(1)) * amounts.of(op[1].length(2))
    return points * (14 * _item_bytes(op[0].value))


def _grid(op: Operands, amounts: Amounts) -> Amount:
    add, constant = op.editor.op, op.editor.constant

    def length(axis: int) -> Amount:
        return amounts.computed(lambda: add("Gather", [op[1].value, constant(axis)]))

    depth = length(2) * 1.5 if op[1].size.known == 5 else 1
    return length(-1) * length(-2) * depth * (8 * _item_bytes(op[0].value))


def _box_samples(op: Operands, amounts: Amounts) -> Amount:
    add, constant = op.editor.op, op.editor.constant
    ratio, scale = op.attribute("sampling_ratio", 0), op.attribute("spatial_scale", 1.0)

    def samples(start: int, bins: int) -> Amount:
        def sides() -> ir.Value:
            ends = [add("Gather", [op[1].value, constant(n)], axis=1) for n in (start + 2, start)]
            return add("Sub", ends)

        return (
            amounts.of(ratio * bins)
            if ratio > 0
            else amounts.largest_computed(sides) * scale + bins
        )

    area = samples(0, op.attribute("output_width", 1)) * samples(
        1, op.attribute("output_height", 1)
    )
    return area * 64 * amounts.of(op[1].length(0)).at_most(usable_cores())


def _resized(op: Operands, amounts: Amounts) -> Amount:
    """It has a table for each axis, which is small beside many channels."""
    nbytes = _TABLE_BYTES * (16 if op.attribute("mode") == "cubic" else 1)
    if is_covered(nbytes, 4 * _channels_kept(op)):
        return amounts.of(0)
    if op.given(3):
        return amounts.largest(op[3]) * nbytes
    longest = amounts.largest_computed(lambda: op.editor.op("Shape", [op[0].value]))
    scales = op.attribute("scales")
    return longest * (max(scales) if scales else amounts.largest(op.given()[-1])) * nbytes


def _channels_kept(op: Operands) -> int:
    """At least so many entries of a Resize's result lie at each place of an open axis."""
    if (shape := op.node.outputs[0].shape) is not None:
        fixed = math.prod(size for size in shape if isinstance(size, int))
        if fixed > 1:
            return fixed
    # A model resizes its images and not their channels, but a caller might.
    is_callers = any(each.value.is_graph_input() for each in op.given()[1:])
    return 1 if is_callers or (op[0].rank.known or 0) < 3 else op[0].length(1).known or 1


def _spectrum(op: Operands, amounts: Amounts) -> Amount:
    """Its tables are up to four times as long as the transform."""
    if op.given(1):
        return amounts.largest(op[1]) * (_TRANSFORM_TABLES * _item_bytes(op[0].value))
    longest = amounts.largest_computed(lambda: op.editor.op("Shape", [op[0].value]))
    return longest * (_TRANSFORM_TABLES * _item_bytes(op[0].value))


def _frames(op: Operands, amounts: Amounts) -> Amount:
    length = amounts.largest(op[3]) if op.given(3) else amounts.of(op[2].size)
    return length * (_TRANSFORM_TABLES * _item_bytes(op[0].value))


def _summed_operands(op: Operands, amounts: Amounts) -> Amount:
    """It reduces each operand over the axes that the others lack, or have only one entry of."""
    need = amounts.of(0)
    for each in op.given():
        lengths = (each.length(axis).known or 1 for axis in range(each.rank.known or 0))
        if not is_covered(INDEX_BYTES, 4 * (fixed := math.prod(lengths))):
            need += amounts.of(each.size) * (INDEX_BYTES / fixed)
    return need


def _per_head(op: Operands, amounts: Amounts) -> Amount:
    """It has a record for each of a row's queries, keys and values in each head."""
    nbytes: int = 3 * 128 * op.attribute("num_heads", 1)
    if is_covered(nbytes, 4 * (op[1].length(1).known or 1) * 2):
        return amounts.of(0)
    return amounts.of(op[0].length(0)) * nbytes


def _widened_halves(op: Operands, amounts: Amounts) -> Amount:
    need = amounts.of(0)
    for each in op.given(0, 1, 2, 4, 5) if op[0].value.dtype == ir.DataType.FLOAT16 else ():
        need += amounts.of(each.size) * 4
    return need


def _double_rows(op: Operands, amounts: Amounts) -> Amount:
    """In float64 it keeps two numbers for each row, and a row of ones."""
    if op[0].value.dtype != ir.DataType.DOUBLE:
        return amounts.of(0)
    size, row = amounts.of(op[0].size), amounts.of(op[0].length(op.attribute("axis", -1)))
    return size / row * 16 + row * 8


def _states(op: Operands, amounts: Amounts) -> Amount:
    heads: int = op.attribute("q_num_heads", 1)
    if is_covered(96 * heads, 4 * (op[0].length(-1).known or 0)):
        return amounts.of(0)
    return amounts.of(op[0].length(0)) * (96 * heads)


def _routes(op: Operands, amounts: Amounts) -> Amount:
    """Each expert has a list of its tokens."""
    return amounts.of(op[1].length(-1)) * 384 + amounts.of(op[1].size) * 32


def _warping_table(op: Operands, amounts: Amounts) -> Amount:
    """Each row is a list of its own, even if empty."""
    rows, columns = (amounts.of(op[0].length(axis)) + 1 for axis in (-2, -1))
    return rows * (columns + 1) * 64


def _row_norms(op: Operands, amounts: Amounts) -> Amount:
    return (amounts.of(op[0].length(0)) + amounts.of(op[1].length(0))) * 8


def _per_channel(op: Operands, amounts: Amounts) -> Amount:
    channels = op[0].length(-1 if op.attribute("channels_last") else 1)
    return amounts.of(op[0].length(0)) * amounts.of(channels) * 4


def _per_length(axis: int, nbytes: int) -> Rule:
    return lambda op, amounts: amounts.of(op[0].length(axis)) * nbytes


def _factorised(copies: int) -> Rule:
    def rule(op: Operands, amounts: Amounts) -> Amount:
        entries = amounts.of(op[0].length(-1)) ** 2 * usable_cores()
        return entries.at_most(amounts.of(op[0].size)) * (copies * _item_bytes(op[0].value))

    return rule


def _pieces(op: Operands, amounts: Amounts) -> Amount:
    pieces = amounts.of(op[0].length(op.attribute("axis", 0)))
    for split in op.given(1):
        is_list = split.rank.known == 1
        count = amounts.of(split.size)  # An empty list means pieces of 1.
        pieces = count + pieces / (count * 1e12) if is_list else pieces / amounts.largest(split)
    return pieces * 288


def _support_vectors(op: Operands, amounts: Amounts) -> Amount:
    counts = op.attribute("vectors_per_class", ())
    return amounts.of(op[0].length(-2)) * (4 * sum(counts) + 8 * len(counts) ** 2 + 16)


def _item_bytes(value: ir.Value) -> int:
    """Halves are computed as floats."""
    if value.dtype == ir.DataType.STRING:
        return 32
    return 8 if value.dtype is None else max(4, int(value.dtype.itemsize))


RULES: dict[str, Rule] = {
    **dict.fromkeys(products.KINDS, products.records),
    **dict.fromkeys(reductions.KINDS, reductions.offsets),
    **dict.fromkeys(_TAKE_LISTS, _copied_lists),
    "AffineGrid": _grid,
    "Attention": _widened_halves,
    "BatchNormalization": _per_entry(1, 16),
    "CausalConvWithState": _per_length(-1, 8),
    "DFT": _spectrum,
    "Det": _factorised(3),
    "Einsum": _summed_operands,
    "GatherND": _offsets,
    "GridSample": _sampled_points,
    "Hardmax": _per_entry(0, 4),
    "LinearAttention": _states,
    "LogSoftmax": _double_rows,
    "NonMaxSuppression": _suppression,
    "NonZero": _non_zero,
    "OneHot": _per_entry(0, INDEX_BYTES),
    "Resize": _resized,
    "RoiAlign": _box_samples,
    "STFT": _frames,
    "Scatter": _per_entry(1, INDEX_BYTES),
    "ScatterElements": _per_entry(1, INDEX_BYTES),
    "ScatterND": _offsets,
    "Softmax": _double_rows,
    "SplitToSequence": _pieces,
    "TopK": _top_k,
    "Unique": _unique,
    "Upsample": _resized,
    "ai.onnx.ml.SVMClassifier": _support_vectors,
    "com.microsoft.CDist": _row_norms,
    "com.microsoft.CausalConvWithState": _per_length(-1, 8),
    "com.microsoft.DynamicTimeWarping": _warping_table,
    "com.microsoft.GatherND": _offsets,
    "com.microsoft.GridSample": _sampled_points,
    "com.microsoft.Inverse": _factorised(4),
    "com.microsoft.LinearAttention": _states,
    "com.microsoft.MoE": _routes,
    "com.microsoft.QAttention": _per_head,
    "com.microsoft.QLinearGlobalAveragePool": _per_channel,
    "com.microsoft.QMoE": _routes,
    "com.microsoft.Unique": _per_entry(0, 80),
}
