"""The back end for NVIDIA's GPUs: onnxruntime's CUDA and TensorRT providers."""

from typing import Any

from jitserve_engines.runtime.compiled import CompiledFunction
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.gpu import graphs, providers


def open_on_gpu(function: CompiledFunction, device: Device) -> Any:
    graph = graphs.checked_graph(function).serialized
    return providers.open_session(function, graph, device, providers.cuda(device))
