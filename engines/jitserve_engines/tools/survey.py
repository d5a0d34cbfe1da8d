"""Finds out which devices work here, by running a small graph on each."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.errors import Error
from jitserve_engines.runtime import cores
from jitserve_engines.runtime.devices import GPU_PROVIDERS, Device, as_device


@dataclass(frozen=True)
class DeviceStatus:
    name: str
    usable: bool
    detail: str
    """What the device is, or why it cannot be used."""


def survey() -> list[DeviceStatus]:
    gpus = [status for kind in GPU_PROVIDERS for status in _gpus(kind)]
    return [_try("cpu"), _try("cpu:0", "cpu:N"), _try("openvino"), _try("auto"), *gpus]


def _gpus(kind: str) -> Iterator[DeviceStatus]:
    for index in itertools.count():
        status = _try(f"{kind}:{index}")
        if status.usable or index == 0:
            yield status
        if not status.usable:
            return


def _try(name: str, shown_as: str = "") -> DeviceStatus:
    try:
        device = as_device(name)
        engine = compile_model(_small_model(), device, rewritten=False)
        engine.run([np.ones((2, 2), np.float32)])
    except Error as error:
        return DeviceStatus(shown_as or name, False, str(error))
    return DeviceStatus(shown_as or name, True, _describe(device, engine.provider))


def _describe(device: Device, provider: str) -> str:
    if device.kind == "auto":
        return "the faster usable CPU back end for each function"
    if device.is_gpu:
        return f"{provider} on GPU {device.index}"
    if device.cpus:
        highest = len(cores.allowed_cpus()) - 1
        return f"{provider} on a pinned share of the cores, for N from 0 to {highest}"
    return f"{provider} on {device.cores} core{'s' * (device.cores > 1)}"


def _small_model() -> ir.Model:
    x, y = (ir.val(name, ir.DataType.FLOAT, [2, 2]) for name in "xy")
    product = ir.node("MatMul", [x, x], outputs=[y])
    graph = ir.Graph([x], [y], nodes=[product], opset_imports={"": 20}, name="survey")
    return ir.Model(graph, ir_version=10)
