"""The device `auto`, which times the back ends for the CPU on each function."""

import math
import time
from collections.abc import Sequence

from jitserve_engines.backends.backend import Backend
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.backends.openvino import prepared
from jitserve_engines.backends.openvino.backend import on_openvino
from jitserve_engines.backends.openvino.library import has_openvino
from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.trial_runs import TimeLimit, time_limit
from jitserve_engines.storage import cache
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.inventing import REALISTIC_SIZES, candidates
from jitserve_engines.tensors.signature import Array

_RACE_SECONDS = 5.0
_RACE_ROUNDS = 7
_WORTH_SWITCHING = 0.9  # OpenVINO costs memory, so it must be clearly faster.


class AutoBackend(Backend):
    name = "auto"

    def open(self, function: CompiledFunction, device: Device) -> Engine:
        """The faster of onnxruntime and OpenVINO, where that is there and gives equal answers."""
        default = OrtEngine(function, device)
        if not has_openvino():
            return default
        key = prepared.cache_key(function, "auto", device.cores)
        winner = cache.read_note(key) if key else None
        if winner == default.provider:
            return default
        try:
            openvino = on_openvino(default)
        except DeviceError:
            return default
        if winner == openvino.provider:
            return openvino
        chosen = openvino if _is_faster(openvino.without_fallback(), default) else default
        if key:
            cache.write_note(key, chosen.provider)
        chosen.drop_scratch()
        return chosen

    def describe(self, device: Device, provider: str) -> str:
        return "the faster usable CPU back end for each function"


def _is_faster(openvino: Engine, default: Engine) -> bool:
    openvino_best = default_best = math.inf
    with time_limit(_RACE_SECONDS) as limit:
        accepted = (
            inputs
            for inputs in candidates(default.inputs, sizes=REALISTIC_SIZES)
            if limit.attempt(default, inputs) is not None
        )
        if (inputs := next(accepted, None)) is None:
            return False
        for _ in range(_RACE_ROUNDS):  # In turns, so that both meet the same noise.
            openvino_best = min(openvino_best, _seconds(openvino, inputs, limit))
            default_best = min(default_best, _seconds(default, inputs, limit))
    return openvino_best < _WORTH_SWITCHING * default_best < math.inf


def _seconds(engine: Engine, inputs: Sequence[Array], limit: TimeLimit) -> float:
    start = time.perf_counter()
    finished = limit.attempt(engine, inputs) is not None
    return time.perf_counter() - start if finished else math.inf
