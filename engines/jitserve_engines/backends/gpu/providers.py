"""Opens onnxruntime sessions on CUDA and TensorRT."""

from typing import Any

from jitserve_engines.backends import failures
from jitserve_engines.backends.gpu import libraries
from jitserve_engines.backends.onnxruntime import sessions
from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime.devices import Device
from jitserve_engines.storage.compiled import CompiledFunction

GPU_PROVIDERS = {"cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}

ASSERTING_OP = "ArrayFeatureExtractor"
"""It checks its indices, and runs on the CPU since no GPU has a kernel for it."""

Providers = list[tuple[str, dict[str, Any]]]


def cuda(device: Device) -> Providers:
    # TF32 would round every product to 10 bits. Concurrent runs get a stream each by default.
    options = {"device_id": device.index, "use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    if device.memory_limit is not None:
        options["gpu_mem_limit"] = device.memory_limit
    return [(GPU_PROVIDERS["cuda"], options)]


def tensorrt(device: Device, more_options: dict[str, Any]) -> Providers:
    options = {"device_id": device.index, "trt_op_types_to_exclude": ASSERTING_OP, **more_options}
    if device.memory_limit is not None:
        options["trt_max_workspace_size"] = device.memory_limit
    return [(GPU_PROVIDERS["tensorrt"], options), *cuda(device)]


def open_session(
    function: CompiledFunction, graph: bytes, device: Device, providers: Providers
) -> Any:
    """Raises `DeviceError`, whose cause is onnxruntime's error if there was one."""
    try:
        libraries.load(device)
        session = sessions.open_with_providers(function, graph, providers)
    except Exception as error:  # onnxruntime's errors have no common base.
        reason = f"it cannot load function '{function.name}': {failures.plain(str(error))}"
        raise unusable(device, reason) from error
    # When a provider cannot start, onnxruntime goes on without it.
    for name, _ in providers:
        if name not in session.get_providers():
            raise unusable(device, f"{name} did not start. Check the driver's version")
    return session


def unusable(device: Device, reason: str) -> DeviceError:
    cause = libraries.what_is_missing(device) or reason
    return DeviceError(f"device '{device}' cannot be used: {cause}.")
