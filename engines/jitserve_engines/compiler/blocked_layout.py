"""What the edits for onnxruntime's blocked layout share. They work on graphs as protobuf."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

DOMAIN = "com.microsoft.nchwc"


@functools.cache
def block_size() -> int:
    """The channels in a block on this processor, or 1 if it has no such layout."""
    given, made = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy")
    node = helper.make_node("ReorderInput", ["x"], ["y"], domain=DOMAIN)
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid(DOMAIN, 1)]
    model = helper.make_model(
        helper.make_graph([node], "block", given, made), opset_imports=opsets, ir_version=8
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        # A few channels come out of the conversion as a whole block.
        (y,) = session.run(None, {"x": np.zeros((1, 4, 1, 1), np.float32)})
    except Exception:  # The errors have no common base.
        return 1
    return int(y.shape[1])


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def producers_of(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output}


def names_read(graph: onnx.GraphProto) -> Iterator[str]:
    """Once for each use, also in subgraphs and as an output."""
    yield from (output.name for output in graph.output)
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from names_read(attribute.g)
