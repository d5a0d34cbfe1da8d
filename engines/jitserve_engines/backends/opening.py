"""Opens a compiled function on the back end that a device stands for."""

import logging
import math
import time
from collections.abc import Sequence

from jitserve_engines.backends.gpu.opening import open_on_gpu
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.backends.openvino import prepared
from jitserve_engines.backends.openvino.engine import OpenVinoEngine
from jitserve_engines.backends.openvino.library import library
from jitserve_engines.backends.openvino.trials import first_difference
from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime.devices import Device, has_openvino
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.memory import release_heap
from jitserve_engines.runtime.trial_runs import TimeLimit, time_limit
from jitserve_engines.storage import cache
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.inventing import REALISTIC_SIZES, candidates
from jitserve_engines.tensors.signature import Array, Traits

_RACE_SECONDS = 5.0
_RACE_ROUNDS = 7
_WORTH_SWITCHING = 0.9  # OpenVINO costs memory, so it must be clearly faster.

_log = logging.getLogger(__name__)


def open_engine(function: CompiledFunction, device: Device) -> Engine:
    """Raises `LoadError` or `DeviceError`, and never settles for another device."""
    if device.kind == "auto":
        return _open_fastest(function, device)
    if device.kind == "openvino":
        return _open_openvino(function, device)
    return open_on_gpu(function, device) if device.is_gpu else OrtEngine(function, device)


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


def _open_openvino(function: CompiledFunction, device: Device) -> Engine:
    """On OpenVINO if that is exact for the function, and otherwise on onnxruntime."""
    reference = OrtEngine(function, device)
    try:
        return _on_openvino(reference)
    except prepared.Incompatible as reason:
        _log.warning(
            "On device '%s', onnxruntime runs function '%s', because %s.",
            *(device, function.name, reason),
        )
        return reference


def _on_openvino(reference: OrtEngine) -> OpenVinoEngine:
    """Raises `Incompatible`, or another `DeviceError` if OpenVINO itself is broken."""
    function = reference.compiled
    verdict = prepared.recall(function)
    if isinstance(verdict, prepared.Incompatible):
        raise verdict
    if verdict is not None:
        return OpenVinoEngine(reference, verdict)

    from jitserve_engines.backends.openvino.graph import prepare  # A warm start imports no onnx.

    library()
    try:
        graph = prepare(function)
        engine = OpenVinoEngine(reference, graph)
        if difference := first_difference(reference, engine.without_fallback()):
            raise prepared.Incompatible(f"OpenVINO gave other answers in a trial with {difference}")
    except prepared.Incompatible as reason:
        prepared.remember(function, reason)
        reference.drop_scratch()
        raise
    prepared.remember(function, graph)
    engine.drop_scratch()
    return engine


def _open_fastest(function: CompiledFunction, device: Device) -> Engine:
    """The faster of onnxruntime and OpenVINO, where OpenVINO is there and gives equal answers."""
    default = OrtEngine(function, device)
    if not has_openvino():
        return default
    key = prepared.cache_key(function, "auto", device.cores)
    winner = cache.read_note(key) if key else None
    if winner == default.provider:
        return default
    try:
        other = _on_openvino(default)
    except DeviceError:
        return default
    if winner == other.provider:
        return other
    chosen = other if _is_faster(other.without_fallback(), default) else default
    if key:
        cache.write_note(key, chosen.provider)
    chosen.drop_scratch()
    return chosen


def _is_faster(other: Engine, default: Engine) -> bool:
    other_best = default_best = math.inf
    with time_limit(_RACE_SECONDS) as limit:
        accepted = (
            inputs
            for inputs in candidates(default.inputs, sizes=REALISTIC_SIZES)
            if limit.attempt(default, inputs) is not None
        )
        if (inputs := next(accepted, None)) is None:
            return False
        for _ in range(_RACE_ROUNDS):  # In turns, so that both meet the same noise.
            other_best = min(other_best, _seconds(other, inputs, limit))
            default_best = min(default_best, _seconds(default, inputs, limit))
    return other_best < _WORTH_SWITCHING * default_best < math.inf


def _seconds(engine: Engine, inputs: Sequence[Array], limit: TimeLimit) -> float:
    start = time.perf_counter()
    finished = limit.attempt(engine, inputs) is not None
    return time.perf_counter() - start if finished else math.inf
