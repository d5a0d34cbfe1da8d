"""What a layer shows to its callers: tensor specs, typed attributes and a function's traits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shapes: TypeAlias = tuple[tuple[int, ...], ...]
"""Those of a call's inputs, as a key."""

DYNAMIC = -1

LEFT_OUT: Array = np.empty(0, "V1")
"""Stands for an optional input that a call leaves out while it gives another. Test its dtype."""


@dataclass(frozen=True)
class TensorSpec:
    """One input or output of a function.

    Strings have dtype `object`, and bfloat16 is `ml_dtypes.bfloat16`. A size of -1 is dynamic,
    and a shape of None means that even the rank is unknown.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...] | None
    optional: bool = False
    """Whether it is an input with a default. Those come after all others."""

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        if len(shape) != len(self.shape):
            return False
        return all(want in (got, DYNAMIC) for want, got in zip(self.shape, shape, strict=True))

    def is_compatible(self, other: "TensorSpec") -> bool:
        """Whether some tensor suits both."""
        if self.dtype != other.dtype:
            return False
        if self.shape is None or other.shape is None:
            return True
        return len(self.shape) == len(other.shape) and all(
            a == b or DYNAMIC in (a, b) for a, b in zip(self.shape, other.shape, strict=True)
        )

    def __str__(self) -> str:
        text = f"{self.name}: {describe_type(self.dtype, self.shape)}"
        return f"{text} = ..." if self.optional else text


def dtype_name(dtype: DType) -> str:
    return "string" if dtype.kind == "O" else dtype.name


def describe_type(dtype: DType, shape: Sequence[int] | None) -> str:
    """Such as `float32[-1, 3]`."""
    return f"{dtype_name(dtype)}{'[...]' if shape is None else list(shape)}"


def describe_array(array: Array) -> str:
    return describe_type(array.dtype, array.shape)


def describe_all(parameters: Iterable[object]) -> str:
    return ", ".join(map(str, parameters))


def describe_function(name: str, inputs: Iterable[object], outputs: Iterable[object]) -> str:
    return f"{name}({describe_all(inputs)}) -> ({describe_all(outputs)})"


AttributeType: TypeAlias = Literal["float", "int", "string", "floats", "ints", "strings"]
AttributeValue: TypeAlias = float | int | str | list[float] | list[int] | list[str]


@dataclass(frozen=True)
class Attribute:
    """A saved property. `full_name` keeps Paddle's `ClassName.` prefix and `name` drops it."""

    name: str
    full_name: str
    type: AttributeType
    value: AttributeValue


@dataclass(frozen=True)
class Traits:
    """What a function's graph proves about it. The defaults claim nothing."""

    mixes_rows: str | None = "its graph was not analysed"
    """Why calls cannot be joined along the first axis, or None where rows are independent."""

    bounded: bool = False
    """Whether the graph has no loop and its cost follows from its input shapes alone."""

    precision: str = "unknown"
    """`int8` if it has quantised ops, or else `fp32`, `fp16`, `bf16` or `fp64`, by its weights."""

    random: bool = False
    """Whether it draws random numbers, so that equal calls agree only if their seeds are equal."""
