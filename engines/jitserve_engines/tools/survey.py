"""Finds out which devices work here, by running a small graph on each."""

import numpy as np
import onnx_ir as ir

from jitserve_engines.backends import registry
from jitserve_engines.backends.backend import DeviceStatus
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.errors import Error


def survey() -> list[DeviceStatus]:
    return [status for backend in registry.BACKENDS for status in backend.survey(_attempt)]


def _attempt(name: str) -> DeviceStatus:
    try:
        device = registry.as_device(name)
        engine = compile_model(_small_model(), device, rewritten=False)
        engine.run([np.ones((2, 2), np.float32)])
    except Error as error:
        return DeviceStatus(name, False, str(error))
    detail = registry.backend_of(device).describe(device, engine.provider)
    return DeviceStatus(name, True, detail)


def _small_model() -> ir.Model:
    x, y = (ir.val(name, ir.DataType.FLOAT, [2, 2]) for name in "xy")
    product = ir.node("MatMul", [x, x], outputs=[y])
    graph = ir.Graph([x], [y], nodes=[product], opset_imports={"": 20}, name="survey")
    return ir.Model(graph, ir_version=10)
