"""Replaces ops with the simpler ones by which ONNX defines them."""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.corrections.editor import infer_types
from jitserve_engines.graph.reading import all_nodes, is_used, kind_of, opset_of

_DOMAIN = "jitserve.definitions"


def expand(model: ir.Model) -> None:
    nodes = [node for node in all_nodes(model.graph) if _needs_its_definition(node)]
    if not nodes:
        return
    if any(value.type is None for node in nodes for value in node.inputs if value):
        infer_types(model)
    for number, node in enumerate(nodes):
        function = _definition(node, opset_of(model))
        function.domain, function.name = _DOMAIN, f"{node.op_type}{number}"
        model.functions[function.identifier()] = function
        _call_instead(node, function)
    common.InlinePass()(model)


def _call_instead(node: ir.Node, function: ir.Function) -> None:
    assert node.graph is not None
    results = [value for value in node.outputs if value.name]
    attributes = list(node.attributes.values())
    call = ir.Node(_DOMAIN, function.name, node.inputs, attributes, num_outputs=len(results))
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], [call], results, call.outputs)


def _needs_its_definition(node: ir.Node) -> bool:
    if kind_of(node) == "Attention":  # Its kernel returns the lowest float for a masked score.
        return any(map(is_used, node.outputs[3:]))
    return kind_of(node) == "SoftmaxCrossEntropyLoss"  # See `keep_small_losses`.


def _definition(node: ir.Node, opset: int) -> ir.Function:
    schema = onnx.defs.get_schema(node.op_type, opset)
    versions = schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    types = [
        onnx.helper.make_tensor_type_proto(int(value.dtype), None)
        if value is not None and value.dtype is not None
        else onnx.TypeProto()
        for value in node.inputs
    ]
    body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
        max(version for version in versions if version <= opset),
        ir.to_proto(node).SerializeToString(),
        [each.SerializeToString() for each in types],
    )
    proto = onnx.FunctionProto.FromString(body)
    del proto.opset_import[:]
    proto.opset_import.append(onnx.helper.make_opsetid("", opset))
    # A definition refers to attributes that the node may leave at their defaults.
    for name, declared in schema.attributes.items():
        if name not in node.attributes and declared.default_value.name:
            node.attributes.add(ir.serde.deserialize_attribute(declared.default_value))
    # It lists all optional outputs, but computes only those that the node has.
    wanted = [name for name, out in zip(proto.output, node.outputs, strict=False) if out.name]
    del proto.output[:]
    proto.output.extend(wanted)
    return ir.serde.deserialize_function(proto)
