"""What the proof knows about a value, and how axes carry rows from operands to a result."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.rows.sizes import ONE, ROWS, Mixes, Size, broadcast, unknown
from jitserve_engines.tensors.signature import Array

SMALL = 64
_WHOLE = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)


@dataclass(frozen=True, eq=False)
class Fact:
    """A value is one of four things.

    - Made of rows: `axis` is set. Seen as [outer, rows, inner], that axis holds at each row what
      that row of the inputs would give alone. No other size counts rows.
    - A list of sizes: `entries` holds a `Size` for each element, and some count rows.
    - A summary of all rows: `trend` is set. Only guards may use it.
    - Shared: none of those. It is the same in a joined run as in each caller's own run.
    """

    known_shape: tuple[Size, ...] | None
    axis: int | None = None
    outer: Size = ONE
    entries: Array | None = None
    holds_floats: bool = False
    """Whether `entries`, which then count rows, have been cast to a floating type."""
    trend: int = 0
    """1 if it is at least what any caller's own run gives, and -1 if it is at most that."""
    constant: Array | None = None
    is_zero: bool = False
    is_sequence: bool = False
    """Whether it is a sequence with a shared length. The other fields then describe each item."""
    is_empty_sequence: bool = False

    @classmethod
    def of_tensor(cls, tensor: ir.TensorProtocol) -> "Fact":
        shape = tuple(Size(size) for size in tensor.shape.numpy())
        if tensor.size > SMALL:
            return cls(shape)
        array = tensor.numpy()
        if tensor.dtype not in _WHOLE:
            return cls(shape, constant=array)
        entries = as_entries([Size(int(item)) for item in array.flat], array.shape)
        return cls(shape, entries=entries, constant=array)

    @classmethod
    def of_entries(cls, entries: Array | Size) -> "Fact":
        array = np.asarray(entries, dtype=object)
        return cls(tuple(map(Size, array.shape)), entries=array)

    @classmethod
    def filled(cls, shape: Sequence[Size]) -> "Fact":
        """A tensor that only repeats itself along the axis, if any, whose size counts rows."""
        axes = [axis for axis, size in enumerate(shape) if size.counts_rows]
        if len(axes) > 1 or (axes and per_row(shape[axes[0]]).counts_rows):
            raise Mixes("makes a tensor that grows with the square of the number of rows")
        return cls(tuple(shape), axes[0] if axes else None)

    @property
    def shape(self) -> tuple[Size, ...]:
        if self.known_shape is None:
            raise Mixes("has an operand of unknown rank")
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def counts_rows(self) -> bool:
        return self.entries is not None and any(size.counts_rows for size in self.entries.flat)

    @property
    def is_shared(self) -> bool:
        return self.axis is None and not self.trend and not self.counts_rows

    def small_shape(self) -> tuple[int, ...] | None:
        if self.known_shape is None or any(size.number is None for size in self.known_shape):
            return None
        shape = tuple(size.factor for size in self.known_shape)
        return shape if math.prod(shape) <= SMALL else None

    def entries_or_unknowns(self) -> Array | None:
        if self.entries is not None or not self.is_shared or (shape := self.small_shape()) is None:
            return self.entries
        return as_entries([unknown(-math.inf) for _ in range(math.prod(shape))], shape)

    def check_is_data(self) -> None:
        if self.trend:
            raise Mixes("uses a summary of all rows")
        if self.counts_rows:
            raise Mixes("computes with the number of rows")

    def has_rows_on(self, axes: Sequence[int]) -> bool:
        return any(self.position(axis) == self.axis for axis in axes)

    def position(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise Mixes("has an axis that is out of range")
        return axis % self.rank


def as_entries(sizes: Sequence[Size], shape: Sequence[int]) -> Array:
    return np.array(sizes, dtype=object).reshape(shape)


def per_row(size: Size) -> Size:
    share = size.over(ROWS)
    assert share is not None
    return share


Label: TypeAlias = Hashable
Labelled: TypeAlias = tuple[Fact, Sequence[Label]]


def combine(
    operands: Sequence[Labelled], result: Sequence[Label | Size], *, broadcasts: bool = True
) -> Fact:
    """The result of an op that is described as an einsum is, by a label for each axis.

    The op must treat each index along a label of `result` alike and apart from the others. It may
    do anything along the other labels. A `Size` in `result` is a new axis.
    """
    for fact, labels in operands:
        fact.check_is_data()
        if fact.rank != len(labels):
            raise Mixes("has an operand of an unexpected rank")
    if any(isinstance(label, Size) and label.counts_rows for label in result):
        raise Mixes("has a size that depends on the number of rows")
    sizes: dict[Label, Size] = {}
    for fact, labels in operands:
        for axis, (label, size) in enumerate(zip(labels, fact.shape, strict=True)):
            if axis != fact.axis:
                sizes[label] = broadcast(sizes.get(label, ONE), size)
    with_rows = [(fact, fact.axis, labels) for fact, labels in operands if fact.axis is not None]
    if not with_rows:
        return Fact(_shape(result, sizes))
    first, axis, labels = with_rows[0]
    label = labels[axis]
    if any(labels[axis] not in result for _, axis, labels in with_rows):
        raise Mixes("works across rows")
    if any(labels[axis] != label for _, axis, labels in with_rows):
        raise Mixes("pairs each row with every other")
    if label in sizes and (sizes[label] != ONE or not broadcasts):
        raise Mixes("matches the rows with an axis that does not grow with them")
    size = first.shape[axis]
    if any((fact.outer, fact.shape[at]) != (first.outer, size) for fact, at, _ in with_rows):
        raise Mixes("has operands whose rows are laid out differently")
    return Fact(_shape(result, {**sizes, label: size}), list(result).index(label), first.outer)


def _shape(labels: Sequence[Label | Size], sizes: dict[Label, Size]) -> tuple[Size, ...]:
    return tuple(label if isinstance(label, Size) else sizes[label] for label in labels)


def from_the_right(fact: Fact) -> Labelled:
    """Label the axes ..., -2, -1, which is how broadcasting pairs them."""
    return fact, range(-fact.rank, 0)


def elementwise(*operands: Fact) -> Fact:
    rank = max(fact.rank for fact in operands)
    return combine([from_the_right(fact) for fact in operands], range(-rank, 0))


def along(x: Fact, changed: dict[int, Size | None]) -> Fact:
    """The result of working along some axes, which get a new size or are dropped for None."""
    changed = {x.position(axis): size for axis, size in changed.items()}
    if x.axis in changed:
        raise Mixes("works across rows")
    result = [changed.get(axis, axis) for axis in range(x.rank)]
    return combine([(x, range(x.rank))], [label for label in result if label is not None])


def within(x: Fact, axes: Sequence[int]) -> Fact:
    """The result of working along some axes, which keep their sizes."""
    return along(x, {axis: x.shape[axis] for axis in axes})
