"""Prepares a compiled function's graph for OpenVINO, or says why it cannot be exact there."""

from dataclasses import dataclass

import onnx
import onnx.version_converter
import onnx_ir as ir

from jitserve_engines.runtime.compiled import CompiledFunction
from jitserve_engines.runtime.openvino.checks import add_checks
from jitserve_engines.runtime.openvino.exact_ops import inexact_use
from jitserve_engines.signature import Array

_OLDEST_OPSET = 13


@dataclass(frozen=True)
class PreparedGraph:
    serialized: bytes
    """Its last output says whether the others can be trusted."""
    input_names: tuple[str, ...]
    weights: dict[str, Array]
    """Further inputs, whose values are mapped from the store."""


def prepare(function: CompiledFunction) -> PreparedGraph:
    """Raises `ValueError` with the reason if OpenVINO cannot compute the function exactly."""
    proto = onnx.load_model_from_string(function.store.read(function.portable))
    if any(not o.domain and o.version < _OLDEST_OPSET for o in proto.opset_import):
        proto = onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
    model = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    if use := inexact_use(model.graph):
        raise ValueError(f"it uses {use}, which OpenVINO is not known to compute exactly")
    input_names = tuple(str(value.name) for value in model.graph.inputs)
    add_checks(model)
    weights = _take_weights(model, function.store.view())
    return PreparedGraph(ir.to_proto(model).SerializeToString(), input_names, weights)


def _take_weights(model: ir.Model, store: Array) -> dict[str, Array]:
    """OpenVINO copies the weights that a graph holds, so turn the usual ones into inputs."""
    weights = {}
    for graph in model.graphs():
        for name, value in list(graph.initializers.items()):
            tensor = value.const_value
            if not isinstance(tensor, ir.ExternalTensor):
                continue
            data = store[tensor.offset :][: tensor.length]
            if graph is model.graph and tensor.dtype == ir.DataType.FLOAT:
                weights[name] = data.view("float32").reshape(tensor.shape.numpy())
                del graph.initializers[name]
                value.const_value, value.dtype, value.shape = None, tensor.dtype, tensor.shape
                graph.inputs.append(value)
            else:
                dims, raw = tensor.shape.numpy(), data.tobytes()
                inline = onnx.TensorProto(dims=dims, data_type=int(tensor.dtype), raw_data=raw)
                value.const_value = ir.serde.deserialize_tensor(inline)
    return weights
