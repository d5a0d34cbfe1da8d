"""A value in a graph that is being built."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from jitserve_engines.errors import GraphError
from jitserve_engines.tensors.signature import DYNAMIC, Array, DType, describe_type

Shape: TypeAlias = tuple[int, ...] | None
TensorLike: TypeAlias = "Tensor | Array | np.generic | float | Sequence[Any]"


class NotStaticError(GraphError):
    """Something that must be known while the graph is built is known only when it runs."""


class Owner(Protocol):
    """What a tensor needs of the builder that made it."""

    is_frozen: bool

    def op(self, op_type: str, /, *operands: TensorLike) -> "Tensor": ...


class Tensor:
    """Operators add ONNX's elementwise ops, so `/` truncates integers. `==` is identity."""

    __array_ufunc__ = None  # Makes numpy leave `array + tensor` to us.

    def __init__(self, graph: Owner, value: ir.Value, dtype: DType, shape: Shape) -> None:
        self.graph = graph
        self.value = value
        self.dtype = dtype
        self.constant: Array | None = None
        """The contents, where they are known before any run."""
        self.entries: Array | None = None
        """For a small integer tensor that is partly known: its entries, None where unknown."""
        value.type = self._onnx_type()
        self.set_shape(shape)

    def _onnx_type(self) -> ir.TypeProtocol:
        return ir.TensorType(ir.DataType.from_numpy(self.dtype))

    def set_shape(self, shape: Sequence[int | None] | None) -> "Tensor":
        """State what is certain about the shape, with -1 or None for sizes that vary."""
        if self.graph.is_frozen:
            raise GraphError("the graph is frozen, so no shape can change. Build a new one.")
        self.known_shape: Shape = None if shape is None else _sizes(shape)
        if self.known_shape is None:
            self.value.shape = None
        else:
            self.value.shape = ir.Shape([None if n == DYNAMIC else n for n in self.known_shape])
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes, -1 where they vary. Raises if the rank varies too: see `known_shape`."""
        if self.known_shape is None:
            raise NotStaticError("it needs an operand whose rank is fixed")
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def static_size(self, axis: int) -> int:
        if self.shape[axis] == DYNAMIC:
            raise NotStaticError(f"it needs an operand whose axis {axis} has a fixed size")
        return self.shape[axis]

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f" or self.dtype.name == "bfloat16"

    def __repr__(self) -> str:
        return describe_type(self.dtype, self.known_shape)

    def __bool__(self) -> bool:
        raise GraphError("a tensor has no truth value until it runs: use `if_` or `Where`")

    def __add__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Add", self, other)

    def __radd__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Add", other, self)

    def __sub__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Sub", self, other)

    def __rsub__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Sub", other, self)

    def __mul__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Mul", self, other)

    def __rmul__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Mul", other, self)

    def __truediv__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Div", self, other)

    def __rtruediv__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Div", other, self)

    def __matmul__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("MatMul", self, other)

    def __neg__(self) -> "Tensor":
        return self.graph.op("Neg", self)

    def __lt__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Less", self, other)

    def __le__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("LessOrEqual", self, other)

    def __gt__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Greater", self, other)

    def __ge__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("GreaterOrEqual", self, other)

    def __and__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("And", self, other)

    def __or__(self, other: TensorLike) -> "Tensor":
        return self.graph.op("Or", self, other)

    def __invert__(self) -> "Tensor":
        return self.graph.op("Not", self)


class TensorArray(Tensor):
    """An ONNX sequence. Its dtype and shape are those of its elements."""

    def _onnx_type(self) -> ir.TypeProtocol:
        return ir.SequenceType(super()._onnx_type())

    def __repr__(self) -> str:
        return f"array of {super().__repr__()}"


def _sizes(shape: Sequence[int | None]) -> tuple[int, ...]:
    try:
        return tuple(DYNAMIC if size is None else int(size) for size in shape)
    except (TypeError, ValueError) as error:
        raise GraphError(f"got the shape {shape!r}, expected one like [-1, 3]") from error


def common_shape(first: Shape, second: Shape) -> Shape:
    """What holds for a value that has one shape or the other."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else DYNAMIC for a, b in zip(first, second, strict=True))
