"""Lets bfloat16 pass, for which numpy has no type of its own."""

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor


def carry(graph: ir.Graph) -> None:
    """Pass bfloat16 in and out as float32, which holds each of its values exactly."""
    editor = Editor("bfloat16")
    for index, value in enumerate(graph.outputs):
        if value.dtype == ir.DataType.BFLOAT16:
            wide = editor.op("Cast", [value], to=ir.DataType.FLOAT)
            wide.dtype, wide.shape = ir.DataType.FLOAT, value.shape
            editor.append(graph)
            graph.outputs[index] = wide
    for value in graph.inputs:
        if value.dtype == ir.DataType.BFLOAT16:
            uses = list(value.uses())
            value.type = ir.TensorType(ir.DataType.FLOAT)
            narrow = editor.op("Cast", [value], to=ir.DataType.BFLOAT16)
            editor.insert_before(graph[0])
            for user, position in uses:
                user.replace_input_with(position, narrow)
