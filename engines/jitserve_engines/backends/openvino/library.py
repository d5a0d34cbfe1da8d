"""Imports OpenVINO without its telemetry, and compiles graphs with it."""

import functools
import importlib
import importlib.util
import os
import platform
import sys
from collections.abc import Mapping
from typing import Any

from jitserve_engines.errors import DeviceError
from jitserve_engines.tensors.signature import Array

_TELEMETRY = "openvino_telemetry"
_AS_WRITTEN = {
    "EXECUTION_MODE_HINT": "ACCURACY",
    "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 or float16, where there is one.
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # It would round activations that meet int8 weights.
    "KV_CACHE_PRECISION": "f32",  # The default is uint8.
    "LP_TRANSFORMS_MODE": False,  # These move dequantisation behind integer kernels.
    "CPU_DENORMALS_OPTIMIZATION": False,
    "SNIPPETS_MODE": "DISABLE",  # Its generated kernels lose infinities in comparisons.
}
_KEEP_DIVISION = "nonconvertable_divide_0"


def has_openvino() -> bool:
    return importlib.util.find_spec("openvino") is not None


def has_known_kernels() -> bool:
    """Our exact ops and checks are for x86-64. Its softmax for Arm, for one, hides a NaN."""
    return platform.machine().lower() in ("x86_64", "amd64")


@functools.cache
def library() -> Any:
    """Importing `openvino` sends an analytics event, unless its telemetry package is absent."""
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")  # Only recent releases read this.
    modules: dict[str, Any] = sys.modules
    hide = _TELEMETRY not in modules
    if hide:
        modules[_TELEMETRY] = None
    try:
        return importlib.import_module("openvino")
    except (ImportError, OSError) as error:
        raise DeviceError(f"OpenVINO cannot be imported: {error}. Install it again.") from error
    finally:
        if hide:
            modules.pop(_TELEMETRY, None)


def compile_graph(graph: bytes, weights: Mapping[str, Array], streams: int, threads: int) -> Any:
    """`weights` are inputs of `graph` that become constants. They must outlive the result."""
    openvino = library()
    model = _core().read_model(graph)
    inputs = []
    for parameter in model.get_parameters():
        if (array := weights.get(parameter.get_friendly_name())) is None:
            inputs.append(parameter)
            continue
        constant = openvino.op.Constant(openvino.Tensor(array, shared_memory=True), True)
        for user in parameter.output(0).get_target_inputs():
            user.replace_source_output(constant.output(0))
    for node in model.get_ops():
        if node.get_type_name() == "TopK":  # ONNX puts the first of equal values first.
            node.set_attribute("stable", True)
        elif node.get_type_name() == "Divide":  # Times a reciprocal, 49 / 49 is below 1.
            node.get_rt_info()[_KEEP_DIVISION] = ""
    settings = {
        **_AS_WRITTEN,
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    return _core().compile_model(openvino.Model(model.get_results(), inputs), "CPU", settings)


@functools.cache
def _core() -> Any:
    return library().Core()
