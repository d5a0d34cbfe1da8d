"""What ops that repeat or split strings take from the heap, where all their characters lie."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from jitserve_engines.corrections.facts import Operands
from jitserve_engines.corrections.heap.amounts import Amount, Amounts
from jitserve_engines.graph.reading import attributes_of, kind_of, stored_tensor
from jitserve_engines.runtime import heap

_STRING = ir.DataType.STRING
_REPEATING = ("Expand", "Gather", "GatherElements", "GatherND", "StringConcat", "Tile", "Where")
_MAPPING = ("ai.onnx.ml.CategoryMapper", "ai.onnx.ml.LabelEncoder")
_BYTES_A_CHARACTER = {"StringNormalizer": 8, "StringSplit": 24, "com.microsoft.Tokenizer": 40}
# Their result's strings are on average no longer than their operands' together.
_EVEN = (
    *("Concat", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "StringConcat"),
    *("StringNormalizer", "Tile", "Transpose", "Unsqueeze", "Where"),
)
_COPIES, _OBJECT_BYTES = 2, 80  # An output is copied into Python's objects.


class _Length(NamedTuple):
    """So many bytes, and so many times the inputs' mean and greatest length."""

    fixed: float = 0
    means: int = 0
    longests: int = 0


def is_text(value: ir.Value | None) -> bool:
    tensor = stored_tensor(value)
    return value is not None and (value.dtype if tensor is None else tensor.dtype) == _STRING


def may_have_any(graph: ir.Graph, nodes: Sequence[ir.Node]) -> bool:
    """Also before types are inferred."""
    operands = (value for node in nodes if node.op_type in _REPEATING for value in node.inputs)
    return any(map(is_text, (*graph.inputs, *graph.outputs, *operands)))


class Texts:
    def __init__(self, amounts: Amounts) -> None:
        self._amounts = amounts
        self._lengths: dict[tuple[ir.Value, bool], _Length] = {}

    def need(self, op: Operands) -> Amount:
        kind, amounts = kind_of(op.node), self._amounts
        if kind in _BYTES_A_CHARACTER:
            each = self._mean(op[0].value) * _BYTES_A_CHARACTER[kind] + _OBJECT_BYTES
            return amounts.of(op[0].size) * each
        if kind not in (*_REPEATING, *_MAPPING) or not is_text(op.node.outputs[0]):
            return amounts.of(0)
        count = amounts.of(op[0].size) if kind in _MAPPING else self._count_results(op)
        return count * (self._mean(op.node.outputs[0]) * _COPIES + _OBJECT_BYTES)

    def _count_results(self, op: Operands) -> Amount:
        """By the same op on numbers, which lie in the arena."""
        add, node = op.editor.op, op.node

        def stand_in(value: ir.Value) -> ir.Value:
            if not is_text(value):
                return value
            return add("Expand", [op.editor.constant(0, ir.DataType.FLOAT), add("Shape", [value])])

        def count() -> ir.Value:
            op_type = "Add" if node.op_type == "StringConcat" else node.op_type
            attributes = attributes_of(node)
            result = add(op_type, [stand_in(each.value) for each in op.given()], **attributes)
            return add("Size", [result])

        return self._amounts.computed(count)

    def _mean(self, value: ir.Value) -> Amount:
        hidden, length = self._amounts.hidden, self._length(value, is_mean=True)
        varying = hidden(heap.MEAN_LENGTH) * length.means + hidden(heap.LONGEST) * length.longests
        return varying + length.fixed

    def _length(self, value: ir.Value, is_mean: bool) -> _Length:
        """The mean length of its strings, or the greatest."""
        if (value, is_mean) not in self._lengths:
            self._lengths[value, is_mean] = self._derive(value, is_mean)
        return self._lengths[value, is_mean]

    def _derive(self, value: ir.Value, is_mean: bool) -> _Length:
        if (tensor := stored_tensor(value)) is not None:
            lengths = [len(each) for each in tensor.numpy().flat] or [0]
            return _Length(sum(lengths) / len(lengths) if is_mean else max(lengths))
        if (node := value.producer()) is None:
            return _Length(means=1) if is_mean else _Length(longests=1)
        is_mean &= kind_of(node) in _EVEN
        parts = [self._length(each, is_mean) for each in node.inputs if each and is_text(each)]
        if kind_of(node) in _MAPPING or not parts:
            return _Length(_longest_attribute(node))
        is_joined, columns = node.op_type == "StringConcat", zip(*parts, strict=True)
        return _Length(*(sum(each) if is_joined else max(each) for each in columns))


def _longest_attribute(node: ir.Node) -> int:
    texts: list[str | bytes] = []
    for each in node.attributes.values():
        if each.type == ir.AttributeType.STRING:
            texts.append(each.value)
        elif each.type == ir.AttributeType.STRINGS:
            texts += each.value
        elif each.type == ir.AttributeType.TENSOR and each.value.dtype == _STRING:
            texts += each.value.numpy().flat
    return max((len(each.encode() if isinstance(each, str) else each) for each in texts), default=0)
