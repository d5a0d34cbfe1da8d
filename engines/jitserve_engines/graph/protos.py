"""Questions about a graph in its protobuf form, as files and onnxruntime give it."""

from collections.abc import Iterator

import onnx


def nested_graphs(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.GraphProto]:
    """All that lie within it, each before its own."""
    for node in body.node:
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield graph
                yield from nested_graphs(graph)


def graphs_of(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *nested_graphs(graph)]
