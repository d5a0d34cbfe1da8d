"""The most that each kernel of onnxruntime 1.32 takes from the heap, in bytes.

`python -m benchmarks.heap_use` compares these with what they do take.
"""

import math
from collections.abc import Callable

import onnx_ir as ir

from jitserve_engines.corrections.guards.facts import Operands
from jitserve_engines.corrections.heap.amounts import Amount, Amounts
from jitserve_engines.graph.reading import kind_of, operand
from jitserve_engines.runtime.cores import usable_cores

Rule = Callable[[Operands, Amounts], Amount]

_FLOAT = ir.DataType.FLOAT
_INDEX = 8
_AXES_OF_A_SIGNAL = 3
_LARGEST_SMALL_MATRIX = 64
_SORTS_ALL_FROM = 0.725  # TopK keeps a heap of k entries while k is below n to this power.


def may_need(node: ir.Node) -> bool:
    if kind_of(node) == "Resize" and (data := operand(node, 0)) and data.shape is not None:
        return len(data.shape) <= _AXES_OF_A_SIGNAL
    return _has_small_matrices(node) if kind_of(node) == "MatMul" else kind_of(node) in RULES


def _non_zero(op: Operands, amounts: Amounts) -> Amount:
    add = op.editor.op

    def count() -> ir.Value:
        flags = add("Cast", [op[0].value], to=ir.DataType.BOOL)
        return add("ReduceSum", [add("Cast", [flags], to=ir.DataType.INT32)], keepdims=0)

    found = amounts.computed(count).at_most(amounts.of(op[0].size))
    return found * (amounts.of(op[0].rank).at_least(1) * _INDEX)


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
    return size * 3 * _INDEX + distinct * 128


def _top_k(op: Operands, amounts: Amounts) -> Amount:
    k = amounts.of(op.attribute("k")) if op.attribute("k") else amounts.largest(op[1])
    row = amounts.of(op[0].length(op.attribute("axis", -1))).at_most(k ** (1 / _SORTS_ALL_FROM))
    return (row * usable_cores()).at_most(amounts.of(op[0].size)) * _INDEX


def _suppression(op: Operands, amounts: Amounts) -> Amount:
    batch, classes, boxes = (amounts.of(op[1].length(axis)) for axis in range(3))
    kept = boxes.at_most(amounts.largest(op[2])) if op.given(2) else amounts.of(0)
    return boxes * 16 + batch * classes * kept * 48


def _offsets(op: Operands, amounts: Amounts) -> Amount:
    return amounts.of(op[1].size) / amounts.of(op[1].length(-1)) * _INDEX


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


def _resized_signal(op: Operands, amounts: Amounts) -> Amount:
    """It has a table for each axis, which beside an image is small."""
    if (op[0].rank.known or math.inf) > _AXES_OF_A_SIGNAL:
        return amounts.of(0)
    if op.given(3):
        return amounts.largest(op[3]) * 2 * _INDEX
    longest = amounts.largest_computed(lambda: op.editor.op("Shape", [op[0].value]))
    return longest * amounts.largest(op.given()[-1]) * 2 * _INDEX


def _factorised(copies: int) -> Rule:
    def rule(op: Operands, amounts: Amounts) -> Amount:
        entries = amounts.of(op[0].length(-1)) ** 2 * usable_cores()
        return entries.at_most(amounts.of(op[0].size)) * (copies * _item_bytes(op[0].value))

    return rule


def _products(op: Operands, amounts: Amounts) -> Amount:
    """Each of a batch has a record, which beside a larger matrix is small."""
    if not _has_small_matrices(op.node):
        return amounts.of(0)
    need = amounts.of(96)
    for axis in range(3, max(each.rank.known or 0 for each in op.given()) + 1):
        need *= amounts.of(op[0].length(-axis)).at_least(amounts.of(op[1].length(-axis)))
    return need


def _pieces(op: Operands, amounts: Amounts) -> Amount:
    pieces = amounts.of(op[0].length(op.attribute("axis", 0)))
    for split in op.given(1):
        is_list = split.rank.known == 1
        pieces = amounts.of(split.size) if is_list else pieces / amounts.largest(split)
    return pieces * 288


def _support_vectors(op: Operands, amounts: Amounts) -> Amount:
    counts = op.attribute("vectors_per_class", ())
    return amounts.of(op[0].length(-2)) * (4 * sum(counts) + 8 * len(counts) ** 2 + 16)


def _has_small_matrices(node: ir.Node) -> bool:
    shapes = [value.shape if value else None for value in node.inputs]
    for shape in shapes:
        if shape is None or len(shape) < 3 or shape.is_dynamic(-1) or shape.is_dynamic(-2):
            return False
        if not 0 < math.prod(ir.Shape(shape[-2:]).numpy()) <= _LARGEST_SMALL_MATRIX:
            return False
    return True


def _item_bytes(value: ir.Value) -> int:
    """Halves are computed as floats."""
    if value.dtype == ir.DataType.STRING:
        return 32
    return 8 if value.dtype is None else max(4, int(value.dtype.itemsize))


RULES: dict[str, Rule] = {
    "AffineGrid": _grid,
    "Det": _factorised(3),
    "GatherND": _offsets,
    "GridSample": _sampled_points,
    "MatMul": _products,
    "NonMaxSuppression": _suppression,
    "NonZero": _non_zero,
    "OneHot": _per_entry(0, _INDEX),
    "Resize": _resized_signal,
    "RoiAlign": _box_samples,
    "Scatter": _per_entry(1, _INDEX),
    "ScatterElements": _per_entry(1, _INDEX),
    "ScatterND": _offsets,
    "SplitToSequence": _pieces,
    "TopK": _top_k,
    "Unique": _unique,
    "ai.onnx.ml.SVMClassifier": _support_vectors,
    "com.microsoft.GridSample": _sampled_points,
    "com.microsoft.Inverse": _factorised(4),
    "com.microsoft.Unique": _per_entry(0, 80),
}
