"""The one form that both Paddle dialects are read into.

Every variable is assigned once. Ops have Paddle 3's names, operand order and attribute names,
without a dialect prefix or an in-place `_`.

Control flow is explicit about everything that it changes, tensor arrays included:

- `if(condition)` has two blocks without arguments, the true branch first. Its results are those
  of the block that ran.
- `while(condition, (carried, ...))` has one block. Its arguments are the carried values, and its
  results are the next condition, then the next carried values. The op's results are the last ones.

A block may use any variable of the blocks around it. Every op is needed by an output.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from jitserve_engines.tensors.signature import DType


@dataclass(frozen=True, eq=False)
class Variable:
    """A tensor or tensor array, with the type that the file declares, where it declares one."""

    name: str
    dtype: DType | None = None
    shape: tuple[int, ...] | None = None
    is_array: bool = False


@dataclass(frozen=True)
class Literal:
    """An operand whose value stands in the file: a number, or a list of numbers."""

    value: Any


Result: TypeAlias = Variable | tuple[Variable, ...] | None
Operand: TypeAlias = Result | Literal


@dataclass(frozen=True)
class Op:
    """Attribute values are plain Python values. A dtype is a numpy dtype, or None if undefined."""

    name: str
    operands: tuple[Operand, ...]
    results: tuple[Result, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    blocks: tuple["Block", ...] = ()
    saved_as: str = ""
    """The name in the file, where it differs, for messages."""

    problem: str = ""
    """Why the results cannot be computed, where the reader knows that already."""


@dataclass(frozen=True)
class Block:
    arguments: tuple[Variable, ...]
    ops: tuple[Op, ...]
    results: tuple[Variable, ...]


@dataclass(frozen=True)
class Program:
    """One function. The body's arguments and results are its inputs and outputs, in saved order."""

    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    body: Block
    parameters: Mapping[str, Variable]
    """The variables whose values are in the weights file, by their saved names."""


def variables_in(items: Iterable[object]) -> Iterator[Variable]:
    """The variables among operands, results or attribute values, with lists flattened."""
    for item in items:
        if isinstance(item, Variable):
            yield item
        elif isinstance(item, tuple):
            yield from variables_in(item)
