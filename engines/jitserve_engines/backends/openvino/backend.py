"""The device `openvino`."""

import logging

from jitserve_engines.advice import install_advice
from jitserve_engines.backends.backend import Backend
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.backends.openvino import prepared
from jitserve_engines.backends.openvino.engine import OpenVinoEngine
from jitserve_engines.backends.openvino.library import has_known_kernels, has_openvino, library
from jitserve_engines.backends.openvino.trials import first_difference
from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime import ledger
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.trial_runs import accepted_inputs
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.inventing import REALISTIC_SIZES

_log = logging.getLogger(__name__)


class OpenVinoBackend(Backend):
    name = "openvino"

    def device(self, index: int | None, highest: int) -> Device:
        if not has_openvino():
            raise DeviceError(f"device 'openvino' needs OpenVINO. {install_advice('openvino')}")
        return super().device(index, highest)

    def open(self, function: CompiledFunction, device: Device) -> Engine:
        """On OpenVINO if that is exact for the function, and otherwise on onnxruntime."""
        reference = OrtEngine(function, device)
        try:
            # It reads the weights as they were saved, and packs a copy of its own.
            with ledger.reserve(2 * function.weight_bytes, "compiling it for OpenVINO"):
                return on_openvino(reference)
        except prepared.Incompatible as reason:
            _log.warning(
                "On device '%s', onnxruntime runs function '%s', because %s.",
                *(device, function.name, reason),
            )
            return reference


def on_openvino(reference: OrtEngine) -> OpenVinoEngine:
    """Raises `Incompatible`, or another `DeviceError` if OpenVINO itself is broken."""
    if not has_known_kernels():
        raise prepared.Incompatible("OpenVINO's answers are known to be right only on x86-64")
    function = reference.compiled
    verdict = prepared.recall(function)
    if isinstance(verdict, prepared.Incompatible):
        raise verdict
    if verdict is not None:
        return OpenVinoEngine(reference, verdict)

    from jitserve_engines.backends.openvino.graph import prepare  # A warm start imports no onnx.

    library()
    try:
        graph = prepare(function, lambda: accepted_inputs(reference, REALISTIC_SIZES))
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
