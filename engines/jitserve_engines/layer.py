"""A loaded layer and its functions."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from jitserve_engines.advice import did_you_mean
from jitserve_engines.backends import opening
from jitserve_engines.backends.optional_inputs import move, optional_of
from jitserve_engines.backends.registry import as_device
from jitserve_engines.errors import InputError, NotFoundError
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.feeding import (
    as_arguments,
    binding_problem,
    checked_seed,
    in_engine_order,
    required_of,
    split_seed,
    stack_samples,
)
from jitserve_engines.tensors.signature import (
    Array,
    Attribute,
    AttributeValue,
    TensorSpec,
    Traits,
    describe_all,
    describe_function,
)


class Function:
    """One function of a layer. Any number of threads may call it at once."""

    def __init__(self, name: str, engine: Engine, traits: Traits | None = None) -> None:
        self.name = name
        self.inputs = (*engine.inputs, *optional_of(engine))
        self.outputs = engine.outputs
        self.engine = engine
        self.traits = traits or opening.traits_of(engine)

    def __call__(self, /, *positional: Any, **named: Any) -> list[Array]:
        """Compute the outputs, in saved order, from inputs given by position or by name.

        `seed=` is as for `run`, unless an input has that name.
        """
        inputs, seed = split_seed(self.inputs, named)
        return self.engine.run(self.bind(*positional, **inputs), Run(seed=seed))

    def bind(self, /, *positional: Any, **named: Any) -> list[Array]:
        """A call's inputs as the engine takes them. Raises `InputError` if they do not fit."""
        if not named and len(positional) in (len(self.engine.inputs), len(self.inputs)):
            return list(map(fit, self.inputs, positional))
        given = self._by_name(positional, named)
        arrays = {s.name: fit(s, given[s.name]) for s in self.inputs if s.name in given}
        return in_engine_order(self.inputs, arrays)

    def run(
        self,
        inputs: Any = None,
        *,
        samples: Any = None,
        outputs: Sequence[str] | None = None,
        seed: int | None = None,
    ) -> list[Array]:
        """Call it on `inputs`, a list or a dict, or on a list of `samples`, one row each.

        `outputs` selects and orders the results by name. `seed` makes random draws repeatable.
        """
        chosen = self.positions(outputs)
        results = self.engine.run(self.bind_all(inputs, samples), Run(seed=checked_seed(seed)))
        return [results[position] for position in chosen]

    def bind_all(self, inputs: Any, samples: Any = None) -> list[Array]:
        """As `bind`, for the arguments of `run`."""
        if samples is None:
            positional, named = as_arguments(() if inputs is None else inputs)
            return self.bind(*positional, **named)
        if inputs is not None:
            raise InputError("got both inputs and samples. Give one of them.")
        return stack_samples(self.inputs, samples, self._by_name)

    def positions(self, outputs: Sequence[str] | None) -> Sequence[int]:
        """Where these outputs are among the results. None stands for all."""
        names = [spec.name for spec in self.outputs]
        if outputs is None:
            return range(len(names))
        wanted = [outputs] if isinstance(outputs, str) else list(outputs)
        if unknown := [name for name in wanted if name not in names]:
            raise NotFoundError(
                f"function '{self.name}' has no output '{unknown[0]}'. It has: {', '.join(names)}. "
                "For an intermediate value, name it in load(fetch=...)."
            )
        return [names.index(name) for name in wanted]

    def with_engine(self, engine: Engine, traits: Traits | None = None) -> "Function":
        """The same function, computed by `engine`. Its tensors keep their names."""
        function = Function(self.name, engine, traits)
        required = self._matched("inputs", required_of(self.inputs), engine.inputs)
        function.inputs = (*required, *optional_of(engine))
        function.outputs = self._matched("outputs", self.outputs, engine.outputs)
        return function

    def __repr__(self) -> str:
        return describe_function(self.name, self.inputs, self.outputs)

    def _by_name(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        names = [spec.name for spec in self.inputs]
        optional = [spec.name for spec in self.inputs if spec.optional]
        if problem := binding_problem(names, len(positional), named, optional):
            takes = describe_all(self.inputs)
            raise InputError(f"function '{self.name}' {problem} It takes ({takes}).")
        return {**dict(zip(names, positional, strict=False)), **named}

    def _matched(
        self, side: str, own: tuple[TensorSpec, ...], other: tuple[TensorSpec, ...]
    ) -> tuple[TensorSpec, ...]:
        if len(own) != len(other) or not all(map(TensorSpec.is_compatible, own, other)):
            raise InputError(
                f"the engine has {side} ({describe_all(other)}), "
                f"but function '{self.name}' has ({describe_all(own)})."
            )
        pairs = zip(own, other, strict=True)
        return tuple(dataclasses.replace(new, name=old.name) for old, new in pairs)


class Layer:
    """Named functions, the parameters that they share, and typed attributes.

    Its memory, threads and files are released when it and its clones are no longer referenced.
    """

    def __init__(
        self,
        functions: Iterable[Function],
        device: Device,
        saved_attributes: Sequence[Attribute] = (),
        parameter_bytes: int = 0,
        notes: Sequence[str] = (),
    ) -> None:
        self._functions = {function.name: function for function in functions}
        self._device = device
        self.saved_attributes = tuple(saved_attributes)
        self.parameter_bytes = parameter_bytes
        self.notes = tuple(notes)
        """Choices that loading made, worth a line in a log."""

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def function_names(self) -> list[str]:
        return list(self._functions)

    def function(self, name: str) -> Function:
        if name not in self._functions:
            raise _not_found("function", name, self._functions)
        return self._functions[name]

    def forward(self, /, *positional: Any, **named: Any) -> list[Array]:
        return self.function("forward")(*positional, **named)

    __call__ = forward

    @property
    def attributes(self) -> dict[str, AttributeValue]:
        return {saved.name: _copied(saved.value) for saved in self.saved_attributes}

    def attribute(self, name: str) -> AttributeValue:
        """The value of an attribute, named with or without Paddle's `ClassName.` prefix."""
        by_name = {saved.full_name: saved for saved in self.saved_attributes}
        by_name |= {saved.name: saved for saved in self.saved_attributes}
        if name not in by_name:
            raise _not_found("attribute", name, self.attributes)
        return _copied(by_name[name].value)

    @property
    def engines(self) -> Mapping[str, Engine]:
        return MappingProxyType({name: f.engine for name, f in self._functions.items()})

    def set_engine(self, name: str, engine: Engine) -> None:
        """Let `engine` compute a function of this layer, but not of its clones.

        Raises `InputError` if its tensors differ in number, dtype or a fixed size.
        """
        function = self.function(name)
        if not all(hasattr(engine, member) for member in ("inputs", "outputs", "run", "clone")):
            raise InputError(
                f"got a {type(engine).__name__}, expected an engine, as in layer.engines."
            )
        replaced = function.with_engine(engine)
        # In place, so that those who hold the function get the new engine too.
        function.inputs, function.outputs = replaced.inputs, replaced.outputs
        function.engine, function.traits = engine, replaced.traits

    def clone(self) -> "Layer":
        """A layer with clones of these engines. It never copies weights."""
        functions = (f.with_engine(f.engine.clone(), f.traits) for f in self._functions.values())
        return self._with(functions, self._device)

    def to(self, device: str | Device) -> "Layer":
        """A layer with the same functions on `device`. This one stays where it is."""
        device = as_device(device)
        functions = (
            function.with_engine(move(function.engine, device), function.traits)
            for function in self._functions.values()
        )
        return self._with(functions, device)

    def __repr__(self) -> str:
        return f"<Layer on {self.device}: {'; '.join(map(repr, self._functions.values()))}>"

    def _with(self, functions: Iterable[Function], device: Device) -> "Layer":
        return Layer(functions, device, self.saved_attributes, self.parameter_bytes, self.notes)


def _copied(value: AttributeValue) -> AttributeValue:
    return value.copy() if isinstance(value, list) else value


def _not_found(kind: str, name: str, known: Collection[str]) -> NotFoundError:
    hint, names = did_you_mean(name, known), ", ".join(known) or "none"
    return NotFoundError(f"the layer has no {kind} '{name}'.{hint} It has: {names}.")
