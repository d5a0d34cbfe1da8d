"""Opens a compiled function on the back end that a device stands for."""

from jitserve_engines.backends.registry import backend_of
from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.memory import release_heap
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import Traits


def open_engine(function: CompiledFunction, device: Device) -> Engine:
    """Raises `LoadError` or `DeviceError`, and never settles for another device."""
    return backend_of(device).open(function, device)


def move(engine: Engine, device: Device) -> Engine:
    """An engine for the same function and weights on `device`."""
    compiled = getattr(engine, "compiled", None)
    if not isinstance(compiled, CompiledFunction):
        if engine.device == device.name:
            return engine.clone()
        raise DeviceError(
            f"a {type(engine).__name__} cannot be moved to '{device}'. "
            "Move the layer first, and then set its engine."
        )
    if getattr(engine, "place", None) == device:
        return engine.clone()
    moved = open_engine(compiled, device)
    release_heap()
    return moved


def traits_of(engine: Engine) -> Traits:
    """What is proved about the engine's function: nothing, unless we compiled it."""
    compiled = getattr(engine, "compiled", None)
    return compiled.traits if isinstance(compiled, CompiledFunction) else Traits()
