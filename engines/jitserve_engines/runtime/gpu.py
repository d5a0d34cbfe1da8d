"""Opens onnxruntime sessions on CUDA and TensorRT."""

from typing import Any

import onnxruntime

from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime import failures, sessions
from jitserve_engines.runtime.compiled import CompiledFunction
from jitserve_engines.runtime.devices import GPU_PROVIDERS, Device


def gpu_providers(device: Device) -> list[tuple[str, dict[str, Any]]]:
    # TF32 would round every product to 10 bits. Concurrent runs get a stream each by default.
    cuda: dict[str, Any] = {
        "device_id": device.index,
        "use_tf32": 0,
        "cudnn_conv_algo_search": "HEURISTIC",
    }
    tensorrt: dict[str, Any] = {"device_id": device.index}
    if device.memory_limit is not None:
        cuda["gpu_mem_limit"] = tensorrt["trt_max_workspace_size"] = device.memory_limit
    providers = [(GPU_PROVIDERS["tensorrt"], tensorrt), (GPU_PROVIDERS["cuda"], cuda)]
    return providers if device.kind == "tensorrt" else providers[1:]


def open_on_gpu(function: CompiledFunction, device: Device) -> Any:
    advice = "Check the driver, the GPU's number, and the CUDA libraries that onnxruntime needs."
    graph = function.store.read(function.portable)
    try:
        onnxruntime.preload_dlls()  # Finds CUDA and cuDNN where pip put them.
        session = sessions.open_with_providers(function, graph, gpu_providers(device))
    except Exception as error:
        reason = failures.plain(str(error))
        raise DeviceError(f"device '{device}' cannot load it: {reason}. {advice}") from error
    # When a provider cannot start, onnxruntime goes on without it.
    if session.get_providers()[0] != GPU_PROVIDERS[device.kind]:
        raise DeviceError(f"device '{device}' did not start. {advice}")
    return session
