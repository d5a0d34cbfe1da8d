"""The inputs of an ONNX model that have a default: initializers that are listed as inputs too."""

from collections.abc import Collection, Sequence

import onnx_ir as ir
from onnx import numpy_helper

from jitserve_engines.formats.onnx_signature import infer_sizes_again, public_name
from jitserve_engines.tensors.signature import Array

_MOST_DEFAULTS = 16
_MOST_BYTES = 4 << 20


def optional_inputs(model: ir.Model, named: Collection[str] = ()) -> list[ir.Value]:
    """Old exporters list every weight as an input. Those count only if they are `named`."""
    graph = model.graph
    listed = [value for value in graph.inputs if value.is_initializer()]
    size = sum(value.const_value.nbytes for value in listed if value.const_value is not None)
    are_many = len(listed) > (1 if size > _MOST_BYTES else _MOST_DEFAULTS)
    are_weights = are_many and 2 * len(listed) > len(graph.initializers)
    if are_weights or model.ir_version < 4:  # Before, every initializer had to be an input.
        return [value for value in listed if public_name(value) in named]
    return listed


def with_inputs_last(model: ir.Model, optional: Collection[ir.Value]) -> ir.Model:
    """A copy of `model` that needs the `optional` inputs, after its others."""
    model = model.clone()
    graph, names = model.graph, [str(value.name) for value in optional]
    required = [value for value in graph.inputs if not value.is_initializer()]
    freed = [graph.initializers.pop(name) for name in names]
    for value in freed:
        assert value.const_value is not None
        value.type = value.type or ir.TensorType(value.const_value.dtype)
        value.const_value = None
    graph.inputs.clear()
    graph.inputs.extend([*required, *freed])
    model.ir_version = max(model.ir_version, 4)
    infer_sizes_again(model)
    return model


def restore_defaults(model: ir.Model, defaults: Sequence[Array]) -> None:
    """The inverse of `with_inputs_last`, in place."""
    for value, array in zip(list(model.graph.inputs)[-len(defaults) :], defaults, strict=True):
        value.const_value = ir.from_proto(numpy_helper.from_array(array, value.name))
        model.graph.register_initializer(value)


def defaults_of(optional: Collection[ir.Value]) -> ir.Model:
    """A model without inputs, whose outputs are the defaults."""
    graph = ir.Graph([], [], nodes=[], opset_imports={"": 17}, name="defaults")
    for number, value in enumerate(optional):
        assert value.const_value is not None
        node = ir.node("Constant", [], {"value": value.const_value})
        node.outputs[0].name = f"default {number}"
        node.outputs[0].type = ir.TensorType(value.const_value.dtype)
        graph.append(node)
        graph.outputs.append(node.outputs[0])
    return ir.Model(graph, ir_version=8)
