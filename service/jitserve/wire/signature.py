"""A function as its callers see it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from jitserve.wire.quoting import not_found, quote
from jitserve_engines.advice import did_you_mean
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.feeding import binding_problem
from jitserve_engines.tensors.signature import (
    DYNAMIC,
    Attribute,
    DType,
    TensorSpec,
    describe_all,
    describe_type,
)

RESULT = "result"
"""The name of a Python function's only output."""

Kind = Literal["tensor", "array", "bytes", "text", "number", "json"]
"""A `tensor` has a declared type and shape. An `array` has any shape, and perhaps any type."""


@dataclass(frozen=True)
class Parameter:
    """One input or output. Its kind decides how it travels."""

    name: str
    hint: str
    kind: Kind
    dtype: DType | None
    """None for an array whose hint leaves it open."""
    is_list: bool = False
    required: bool = True
    shape: tuple[int, ...] | None = None
    """A tensor's."""
    schema: Mapping[str, Any] | None = field(default=None, compare=False)
    """Its JSON schema, where that says more than the other fields do."""

    @classmethod
    def of_tensor(cls, spec: TensorSpec) -> "Parameter":
        hint = describe_type(spec.dtype, spec.shape)
        return cls(spec.name, hint, "tensor", spec.dtype, False, not spec.optional, spec.shape)

    @cached_property
    def spec(self) -> TensorSpec:
        """The tensor that V2 has for it."""
        dtype = np.dtype("f4") if self.dtype is None else self.dtype
        shape = self.shape if self.is_array else (DYNAMIC if self.is_list else 1,)
        return TensorSpec(self.name, dtype, shape, optional=not self.required)

    @property
    def is_array(self) -> bool:
        """Whether its value is a numpy array."""
        return self.kind in ("tensor", "array")

    def __str__(self) -> str:
        return f"{self.name}: {self.hint}{'' if self.required else ' = ...'}"


@dataclass(frozen=True)
class State:
    """An input that, in a sequence, the server fills with an output of the step before."""

    input: str
    output: str
    shape: tuple[int, ...]
    value: Any = 0
    """With `shape`, what the first step gets."""


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    description: str = field(default="", compare=False)
    definitions: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The JSON schemas that those of its parameters refer to."""
    yields: Parameter | None = field(default=None, kw_only=True)
    """Each value of its stream, if it has one. Its result is then the list of them."""
    state: tuple[State, ...] = ()

    @classmethod
    def of_tensors(
        cls, name: str, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> "Signature":
        parameters, results = (tuple(map(Parameter.of_tensor, each)) for each in (inputs, outputs))
        return cls(name, parameters, results)

    @cached_property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(each.spec for each in self.parameters)

    @cached_property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(each.spec for each in self.results)

    @cached_property
    def by_name(self) -> Mapping[str, Parameter]:
        return {each.name: each for each in self.parameters}

    @cached_property
    def required(self) -> tuple[Parameter, ...]:
        return tuple(each for each in self.parameters if each.required)

    @property
    def unnamed(self) -> tuple[Parameter, ...]:
        """What values that come without names are for."""
        return self.required or self.parameters

    @cached_property
    def has_only_tensors(self) -> bool:
        return all(each.kind == "tensor" for each in (*self.parameters, *self.results))

    @cached_property
    def takes_only_numbers(self) -> bool:
        return self.has_only_tensors and not any(spec.dtype.hasobject for spec in self.inputs)

    @cached_property
    def yields_parts(self) -> bool:
        """Whether each value of its stream is a list, and its result all of those joined."""
        return self.yields is not None and self.yields == self.results[0]

    @cached_property
    def raw_parameter(self) -> Parameter | None:
        """The one that a body of plain bytes is for."""
        found = [each for each in self.parameters if each.kind == "bytes"]
        found = [each for each in found if each.required] or found
        return found[0] if len(found) == 1 else None

    @cached_property
    def of_steps(self) -> "Signature":
        """As the steps of a sequence see it: they neither send nor receive the state.

        But if there is no other output, as with a recurrent cell, the state is their answer too.
        """
        inputs, outputs = {each.input for each in self.state}, {each.output for each in self.state}
        answers = tuple(each for each in self.results if each.name not in outputs)
        return replace(
            self,
            parameters=tuple(each for each in self.parameters if each.name not in inputs),
            results=answers or self.results,
        )

    @cached_property
    def first_state_bytes(self) -> int:
        specs = {each.name: each for each in self.inputs}
        return sum(math.prod(each.shape) * specs[each.input].dtype.itemsize for each in self.state)

    def is_called_like(self, other: "Signature") -> bool:
        return self is other or (self.parameters, self.results) == (other.parameters, other.results)

    def describe_inputs(self) -> str:
        text = f"Function '{self.name}' takes ({describe_all(self.parameters)})."
        kept = ", ".join(f"'{each.input}'" for each in self.state)
        return f"{text} With a 'sequence_id', the server keeps {kept}." if kept else text

    def bind(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """A call's values by name. Raises `InputError` if one is missing or has no place."""
        names = list(self.by_name)
        optional = [each.name for each in self.parameters if not each.required]
        if problem := binding_problem(names, len(positional), named, optional, quote):
            raise InputError(
                f"function '{self.name}' {problem} It takes ({describe_all(self.parameters)})."
            )
        return {**dict(zip(names, positional, strict=False)), **named}

    def check_names(self, given: Mapping[str, Any], where: str = "") -> None:
        """Raises `InputError` unless `given` has each required input, and nothing but inputs."""
        if given.keys() == self.by_name.keys():
            return
        if unknown := [name for name in given if name not in self.by_name]:
            raise self.no_such_input(unknown[0], where)
        if missing := [each.name for each in self.required if each.name not in given]:
            raise InputError(f"input '{missing[0]}' is missing{where}. {self.describe_inputs()}")

    def no_such_input(self, name: str, where: str = "") -> InputError:
        hint = did_you_mean(name, self.by_name)
        return InputError(f"there is no input {quote(name)}{where}.{hint} {self.describe_inputs()}")

    def choose_outputs(self, names: Any) -> Sequence[tuple[Parameter, int]]:
        """Each with its position among the results. No names means all of them."""
        if names is None or (type(names) is list and not names):
            return self._all_outputs
        by_name = {pair[0].name: pair for pair in self._all_outputs}
        known = f"Function '{self.name}' has the outputs: {', '.join(by_name)}."
        if type(names) is not list:
            raise InputError(f"'outputs' is {quote(names)}, expected a list of names. {known}")
        chosen = {}
        for name in names:
            if type(name) is not str or name not in by_name:
                hint = did_you_mean(str(name), by_name)
                raise InputError(f"there is no output {quote(name)}.{hint} {known}")
            if name in chosen:
                raise InputError(f"output '{name}' is asked for twice. Name each output once.")
            chosen[name] = by_name[name]
        return list(chosen.values())

    @cached_property
    def _all_outputs(self) -> Sequence[tuple[Parameter, int]]:
        return tuple((each, position) for position, each in enumerate(self.results))


def attribute_named(model: str, attributes: Sequence[Attribute], name: str) -> Attribute:
    """With or without Paddle's `ClassName.` prefix. Raises `NotFoundError`."""
    for attribute in attributes:
        if name in (attribute.name, attribute.full_name):
            return attribute
    raise not_found(f"model '{model}' has no attribute", name, [each.name for each in attributes])
