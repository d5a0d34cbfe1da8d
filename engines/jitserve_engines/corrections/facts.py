"""Sizes of a node's operands, and conditions on them: known at load, or else computed by a call.

Nodes are added only for what is asked for in the end, so a condition that is known costs nothing.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.graph.reading import attribute, constant_of, operand, stored_tensor

_INT64 = ir.DataType.INT64
N = TypeVar("N", int, float)
_Source: TypeAlias = N | Callable[[], ir.Value]


class Scalar(Generic[N]):
    dtype: ir.DataType

    def __init__(self, editor: Editor, source: _Source[N]) -> None:
        self._editor = editor
        self._source: _Source[N] = source
        self.known: N | None = None if callable(source) else source

    @functools.cached_property
    def value(self) -> ir.Value:
        source = self._source
        return source() if callable(source) else self._editor.constant(source, self.dtype)

    def _combined(self, op_type: str, at_load: Callable[..., N], other: "Scalar[N]") -> _Source[N]:
        if self.known is not None and other.known is not None:
            return at_load(self.known, other.known)
        return lambda: self._editor.op(op_type, [self.value, other.value])


class Condition(Scalar[int]):
    dtype = ir.DataType.BOOL

    def __or__(self, other: "Condition") -> "Condition":
        for one, rest in ((self, other), (other, self)):
            if one.known is not None:
                return one if one.known else rest
        return Condition(self._editor, self._combined("Or", operator.or_, other))

    def __invert__(self) -> "Condition":
        if self.known is not None:
            return Condition(self._editor, not self.known)
        return Condition(self._editor, lambda: self._editor.op("Not", [self.value]))

    def __and__(self, other: "Condition") -> "Condition":
        for one, rest in ((self, other), (other, self)):
            if one.known is not None:
                return rest if one.known else one
        return Condition(self._editor, self._combined("And", operator.and_, other))


class Count(Scalar[int]):
    dtype = _INT64

    def equals(self, other: "Count | int") -> Condition:
        return Condition(self._editor, self._combined("Equal", operator.eq, self._count(other)))

    def __gt__(self, other: "Count | int") -> Condition:
        return Condition(self._editor, self._combined("Greater", operator.gt, self._count(other)))

    def __lt__(self, other: "Count | int") -> Condition:
        return self._count(other) > self

    def __add__(self, other: "Count | int") -> "Count":
        return Count(self._editor, self._combined("Add", operator.add, self._count(other)))

    def __mul__(self, other: "Count | int") -> "Count":
        return Count(self._editor, self._combined("Mul", operator.mul, self._count(other)))

    def _count(self, other: "Count | int") -> "Count":
        return other if isinstance(other, Count) else Count(self._editor, other)


class Operand:
    def __init__(self, editor: Editor, value: ir.Value) -> None:
        self._editor, self.value = editor, value
        stored = stored_tensor(value)
        shape = value.shape if stored is None else stored.shape
        self._sizes = None if shape is None else [_fixed(size) for size in shape]

    @functools.cached_property
    def _shape(self) -> ir.Value:
        return self._editor.op("Shape", [self.value])

    @property
    def rank(self) -> Count:
        if self._sizes is not None:
            return Count(self._editor, len(self._sizes))
        return Count(self._editor, lambda: self._editor.op("Size", [self._shape]))

    @property
    def size(self) -> Count:
        if self._sizes is not None and None not in self._sizes:
            return Count(self._editor, math.prod(size or 0 for size in self._sizes))
        return Count(self._editor, lambda: self._editor.op("Size", [self.value]))

    @property
    def is_filled(self) -> Condition:
        return self.size > 0

    def length(self, axis: int) -> Count:
        """An axis that it lacks has length 1, as in broadcasting."""
        op, constant = self._editor.op, self._editor.constant
        if self._sizes is None:
            return Count(self._editor, lambda: self._length_at_any_rank(axis))
        if not -len(self._sizes) <= axis < len(self._sizes):
            return Count(self._editor, 1)
        if (size := self._sizes[axis]) is not None:
            return Count(self._editor, size)
        index = axis % len(self._sizes)
        return Count(self._editor, lambda: op("Gather", [self._shape, constant(index)]))

    def _length_at_any_rank(self, axis: int) -> ir.Value:
        op, constant = self._editor.op, self._editor.constant
        parts = [self._shape, constant([1] * (abs(axis) + 1))]
        sizes = op("Concat", parts if axis >= 0 else parts[::-1], axis=0)
        return op("Gather", [sizes, constant(axis)])

    def lies_within(self, low: Count | int, stop: Count | int) -> Condition:
        """Whether each of its entries, which are integers, is at least `low` and below `stop`."""
        editor, op = self._editor, self._editor.op
        zero = Count(editor, 0)
        first, end = zero + low, zero + stop
        known = constant_of(self.value)
        if known is not None and first.known is not None and end.known is not None:
            return Condition(editor, bool(((known >= first.known) & (known < end.known)).all()))

        def are_outside() -> ir.Value:
            wide = op("Cast", [self.value], to=_INT64)
            is_high = op("Not", [op("Less", [wide, end.value])])
            return op("Or", [op("Less", [wide, first.value]), is_high])

        return none_of(editor, are_outside)


class Operands:
    """A node, as a rule sees it."""

    def __init__(self, editor: Editor, node: ir.Node, opset: int) -> None:
        self.editor, self.node, self.opset = editor, node, opset

    def __getitem__(self, position: int) -> Operand:
        """Raises `LookupError` if the node lacks it."""
        if (value := operand(self.node, position)) is None:
            raise LookupError(position)
        return Operand(self.editor, value)

    def given(self, *positions: int) -> list[Operand]:
        """Those at `positions` that the node has, or else all."""
        chosen = positions or range(len(self.node.inputs))
        return [self[position] for position in chosen if operand(self.node, position)]

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)


def none_of(editor: Editor, flags: Callable[[], ir.Value]) -> Condition:
    """Whether a tensor of booleans has no true entry. It may be empty."""
    return Count(editor, lambda: editor.op("Size", [editor.op("NonZero", [flags()])])).equals(0)


def _fixed(size: object) -> int | None:
    return size if isinstance(size, int) and size >= 0 else None
