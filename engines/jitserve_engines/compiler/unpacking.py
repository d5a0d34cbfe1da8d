"""Reads a compiled function's graph back from its weight store."""

import onnx
import onnx_ir as ir

from jitserve_engines.graph.reading import all_graphs
from jitserve_engines.storage.compiled import CompiledFunction


def unpack(function: CompiledFunction) -> ir.Model:
    """The model as it was packed. Its weights are mapped from the store, not copied."""
    model = ir.from_proto(onnx.load_model_from_string(function.store.read(function.source)))
    stored = function.store.view()
    for graph in all_graphs(model):
        for name, value in graph.initializers.items():
            if isinstance(tensor := value.const_value, ir.ExternalTensor):
                data = stored[tensor.offset :][: tensor.length]
                if tensor.dtype.bitwidth < 8:
                    packed = ir.PackedTensor(data, tensor.dtype, shape=tensor.shape, name=name)
                    value.const_value = packed
                else:
                    array = data.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
                    value.const_value = ir.Tensor(array, name=name)
    return model
