"""Runs a function whose last inputs have defaults.

It is compiled twice. Calls that give no optional input run on a graph in which the defaults are
constants, and so lose no speed. The others run on one in which they are inputs.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jitserve_engines.backends import opening
from jitserve_engines.errors import DeviceError, InputError, LoadError
from jitserve_engines.runtime.devices import Device, host_cpu
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.storage.compiled import CompiledFunction, CompiledLayer
from jitserve_engines.tensors.signature import LEFT_OUT, Array, TensorSpec


@dataclass(frozen=True)
class Overridable:
    function: CompiledFunction
    """It needs every input."""
    defaults: CompiledFunction
    """It needs none, and gives the default of each optional one."""

    @property
    def optional(self) -> tuple[TensorSpec, ...]:
        specs = self.function.inputs[-len(self.defaults.outputs) :]
        return tuple(replace(spec, optional=True) for spec in specs)

    def default_values(self) -> list[Array]:
        return opening.open_engine(self.defaults, host_cpu()).run([])


def by_function(layer: CompiledLayer) -> dict[str, Overridable]:
    """`layer` has each function, followed by the one that gives its defaults."""
    pairs = zip(layer.functions[::2], layer.functions[1::2], strict=True)
    return {function.name: Overridable(function, defaults) for function, defaults in pairs}


class DefaultingEngine:
    """`inputs` are the required ones. `run` also takes one for each of `optional` after them."""

    def __init__(self, usual: Engine, overriding: "_Overriding") -> None:
        self.usual = usual
        self.overriding = overriding
        self.inputs, self.outputs = usual.inputs, usual.outputs
        self.device, self.provider = usual.device, usual.provider
        self.compiled = getattr(usual, "compiled", None)
        self.optional = overriding.compiled.optional

    @property
    def scratch_bytes(self) -> int:
        return sum(engine.scratch_bytes for engine in (self.usual, *self.overriding.opened))

    def run(self, inputs: Sequence[Array], run: Run | None = None) -> list[Array]:
        count = len(self.inputs)
        if len(inputs) == count:
            return self.usual.run(inputs, run)
        engine, defaults = self.overriding.open()
        pairs = zip(inputs[count:], defaults, strict=True)
        rest = [default if given.dtype == LEFT_OUT.dtype else given for given, default in pairs]
        return engine.run([*inputs[:count], *rest], run)

    def clone(self) -> "DefaultingEngine":
        return DefaultingEngine(self.usual.clone(), self.overriding)

    def drop_scratch(self) -> None:
        for engine in (self.usual, *self.overriding.opened):
            engine.drop_scratch()


class _Overriding:
    """Opened by the first call that needs it, since most models never get one."""

    def __init__(self, compiled: Overridable, device: Device) -> None:
        self.compiled = compiled
        self.opened: list[Engine] = []
        self._device = device
        self._defaults: list[Array] = []
        self._lock = threading.Lock()

    def open(self) -> tuple[Engine, list[Array]]:
        with self._lock:
            if not self.opened:
                self._defaults = self.compiled.default_values()
                self.opened.append(self._open_engine())
        return self.opened[0], self._defaults

    def _open_engine(self) -> Engine:
        try:
            return opening.open_engine(self.compiled.function, self._device)
        except (DeviceError, LoadError) as error:  # The device still serves all other calls.
            raise InputError(f"optional inputs cannot be given here: {error}") from error


def with_optional(usual: Engine, compiled: Overridable, device: Device) -> Engine:
    return DefaultingEngine(usual, _Overriding(compiled, device))


def optional_of(engine: Engine) -> tuple[TensorSpec, ...]:
    """The inputs that `engine` takes besides `engine.inputs`."""
    return getattr(engine, "optional", ())


def move(engine: Engine, device: Device) -> Engine:
    """As `opening.move`, and with the optional inputs."""
    if not isinstance(engine, DefaultingEngine):
        return opening.move(engine, device)
    return with_optional(opening.move(engine.usual, device), engine.overriding.compiled, device)
