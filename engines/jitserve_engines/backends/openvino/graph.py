"""Prepares a compiled function's graph for OpenVINO, or says why it cannot be exact there."""

import onnx
import onnx.version_converter
import onnx_ir as ir

from jitserve_engines.backends.openvino.barriers import add_barriers
from jitserve_engines.backends.openvino.checks import add_checks
from jitserve_engines.backends.openvino.exact_ops import inexact_use
from jitserve_engines.backends.openvino.folding import MakeInputs, refuse_unsafe_folding
from jitserve_engines.backends.openvino.prepared import Incompatible, PreparedGraph, Weight
from jitserve_engines.corrections.accuracy.reruns import drop_reruns
from jitserve_engines.corrections.accuracy.undoing import restore_sigmoids
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import Array

_OLDEST_OPSET = 13


def prepare(function: CompiledFunction, sample: MakeInputs) -> PreparedGraph:
    """Raises `Incompatible` if OpenVINO cannot compute the function exactly."""
    if function.traits.random:
        raise Incompatible("it draws random numbers")
    try:
        model = _read(function)
    except Exception as error:  # The ONNX libraries raise all kinds.
        raise Incompatible(f"its graph cannot be converted: {error}") from error
    try:
        return _prepared(model, function, sample)
    except (IndexError, OverflowError, TypeError, ValueError) as error:  # onnxruntime took it.
        raise Incompatible(f"its graph is malformed: {error}") from error


def _prepared(model: ir.Model, function: CompiledFunction, sample: MakeInputs) -> PreparedGraph:
    offsets = _map_weights(model.graph, function.store.view())
    if use := inexact_use(model.graph):
        raise Incompatible(f"it uses {use}, which OpenVINO is not known to compute exactly")
    if not function.traits.bounded:
        raise Incompatible("the sizes of its tensors depend on the values of its inputs")
    refuse_unsafe_folding(model, sample)
    input_names = tuple(str(value.name) for value in model.graph.inputs)
    own_nodes = list(model.graph)
    add_checks(model)
    add_barriers(own_nodes)
    weights = tuple(_take_weight(model.graph, *entry) for entry in offsets.items())
    return PreparedGraph(ir.to_proto(model).SerializeToString(), input_names, weights)


def _read(function: CompiledFunction) -> ir.Model:
    proto = onnx.load_model_from_string(function.store.read(function.portable))
    if any(not o.domain and o.version < _OLDEST_OPSET for o in proto.opset_import):
        proto = onnx.version_converter.convert_version(proto, _OLDEST_OPSET)
    model = ir.from_proto(onnx.shape_inference.infer_shapes(proto))
    drop_reruns(model)
    restore_sigmoids(model)
    return model


def _map_weights(graph: ir.Graph, store: Array) -> dict[ir.Value, int]:
    """Make the stored weights readable, and return where those of float32 lie."""
    offsets = {}
    for value in graph.initializers.values():
        tensor = value.const_value
        if not isinstance(tensor, ir.ExternalTensor):
            continue
        data, dims = store[tensor.offset :][: tensor.length], tensor.shape.numpy()
        if tensor.dtype == ir.DataType.FLOAT:
            value.const_value = ir.Tensor(data.view("float32").reshape(dims))
            offsets[value] = tensor.offset or 0
        else:
            inline = onnx.TensorProto(dims=dims, data_type=int(tensor.dtype), raw_data=bytes(data))
            value.const_value = ir.serde.deserialize_tensor(inline)
    return offsets


def _take_weight(graph: ir.Graph, value: ir.Value, offset: int) -> Weight:
    """OpenVINO copies the weights that a graph holds, so turn this one into an input."""
    tensor, name = value.const_value, str(value.name)
    assert tensor is not None
    shape = tuple(tensor.shape.numpy())
    del graph.initializers[name]
    value.const_value, value.dtype, value.shape = None, tensor.dtype, ir.Shape(shape)
    graph.inputs.append(value)
    return Weight(name, offset, shape)
