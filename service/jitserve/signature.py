"""A function as its callers see it. Light to import, since decoding processes need it."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from jitserve_engines.errors import InputError, NotFoundError
from jitserve_engines.feeding import binding_problem, required_of
from jitserve_engines.signature import DYNAMIC, DType, TensorSpec

RESULT = "result"
"""The name of a Python function's only output."""

Kind = Literal["bytes", "text", "number", "array", "json"]

_LONGEST_QUOTE = 80
_MOST_NAMES = 50

_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxlist, _SHORT.maxstring = 3, 10, _LONGEST_QUOTE


@dataclass(frozen=True)
class Parameter:
    """A Python function's parameter or result."""

    name: str
    hint: str
    kind: Kind
    dtype: DType | None
    """None for an array whose hint leaves it open."""
    is_list: bool = False
    required: bool = True

    @property
    def spec(self) -> TensorSpec:
        """The tensor that V2 has for it."""
        shape = None if self.kind == "array" else (DYNAMIC if self.is_list else 1,)
        return TensorSpec(self.name, np.dtype("f4") if self.dtype is None else self.dtype, shape)

    def __str__(self) -> str:
        return f"{self.name}: {self.hint}{'' if self.required else ' = ...'}"


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    parameters: tuple[Parameter, ...] | None = None
    """Like `result`, only a Python function has them."""
    result: Parameter | None = None

    @classmethod
    def of_python(
        cls, name: str, parameters: Sequence[Parameter], result: Parameter
    ) -> "Signature":
        inputs = tuple(each.spec for each in parameters)
        return cls(name, inputs, (result.spec,), tuple(parameters), result)

    @cached_property
    def required(self) -> tuple[TensorSpec, ...]:
        """A saved function's inputs that have no default."""
        return required_of(self.inputs)

    @cached_property
    def optional(self) -> frozenset[str]:
        """The names of the inputs or parameters that a call may leave out."""
        parameters = (each.name for each in self.parameters or () if not each.required)
        return frozenset([*parameters, *(spec.name for spec in self.inputs if spec.optional)])

    @property
    def shown_inputs(self) -> list[str]:
        return list(map(str, self.parameters or self.inputs))

    @property
    def shown_outputs(self) -> list[str]:
        return list(map(str, self.outputs if self.result is None else [self.result]))

    def describe_inputs(self) -> str:
        return f"Function '{self.name}' takes ({', '.join(self.shown_inputs)})."

    def bind(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """A call's values by name. Raises `InputError` if one is missing or has no place."""
        names = [spec.name for spec in self.inputs]
        if problem := binding_problem(names, len(positional), named, self.optional, quote):
            takes = ", ".join(self.shown_inputs)
            raise InputError(f"function '{self.name}' {problem}. It takes ({takes}).")
        return {**dict(zip(names, positional, strict=False)), **named}


def quote(value: object) -> str:
    """A caller's value in a message, however long it is."""
    text = _SHORT.repr(value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def not_found(what: str, name: str, known: Sequence[str]) -> NotFoundError:
    more = ", ..." if len(known) > _MOST_NAMES else ""
    names = ", ".join(known[:_MOST_NAMES]) or "none"
    return NotFoundError(f"{what} {quote(name)}. Available: {names}{more}.")
