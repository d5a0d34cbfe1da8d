"""Serves the maps that classifiers end in (`ZipMap`) as the tensor that they are made from."""

from collections.abc import Mapping, Sized

import onnx_ir as ir

from jitserve_engines.formats.onnx_signature import (
    inferred_output_shapes,
    public_name,
    replace_output,
)
from jitserve_engines.tensors.signature import Attribute, AttributeType

LABELS = "class_labels"


def unzip_maps(model: ir.Model) -> list[Attribute]:
    """Change `model` in place, and return the label of each column of those tensors."""
    graph = model.graph
    labels: dict[str, list[int] | list[str]] = {}
    for position, output in enumerate(list(graph.outputs)):
        chain = _chain_to_zip_map(output)
        if not chain or (scores := chain[-1].inputs[0]) is None:
            continue
        name = public_name(output)
        labels[name] = _labels(chain[-1])
        output.name = f"{output.name} as maps"
        tensor = replace_output(graph, position, scores, name)
        tensor.type = scores.type or output.type
        for node in chain:
            if not node.outputs[0].uses() and not node.outputs[0].is_graph_output():
                graph.remove(node, safe=True)
    if labels:
        _declare_shapes(model, labels)
    return [
        _attribute(LABELS if len(labels) == 1 else f"{name}.{LABELS}", values)
        for name, values in labels.items()
    ]


def _chain_to_zip_map(output: ir.Value) -> list[ir.Node]:
    """The copies that lead to `output`, last first, and then the `ZipMap`. Empty if it has none."""
    chain: list[ir.Node] = []
    value: ir.Value | None = output
    while value and (node := value.producer()) and node not in chain and len(node.inputs) == 1:
        chain.append(node)
        if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap"):
            return chain
        value = node.inputs[0] if node.op_type == "Identity" else None
    return []


def _declare_shapes(model: ir.Model, labels: Mapping[str, Sized]) -> None:
    """A row for each sample, unless the graph shows that `ZipMap` got one row alone."""
    shapes = inferred_output_shapes(model)
    for output, shape in zip(model.graph.outputs, shapes, strict=True):
        if (name := public_name(output)) in labels:
            rows = [None] if shape is None else list(shape)[:-1]
            output.shape = ir.Shape([*rows, len(labels[name])])


def _labels(node: ir.Node) -> list[int] | list[str]:
    if strings := node.attributes.get_strings("classlabels_strings"):
        return list(strings)
    return list(node.attributes.get_ints("classlabels_int64s", ()))


def _attribute(name: str, labels: list[int] | list[str]) -> Attribute:
    kind: AttributeType = "strings" if labels and isinstance(labels[0], str) else "ints"
    return Attribute(name, name, kind, labels)
