"""Sizes that ONNX forbids, and for which onnxruntime returns memory that it never wrote."""

import onnx_ir as ir

from jitserve_engines.corrections.specification.form import Form
from jitserve_engines.graph.reading import attribute


def rotates_whole_heads(node: ir.Node) -> bool:
    return not attribute(node, "rotary_embedding_dim")


def require_even_heads(form: Form) -> None:
    x, op, constant = form.operand().value, form.editor.op, form.editor.constant
    has_joined_heads = x.shape is not None and len(x.shape) == 3
    heads = attribute(form.node, "num_heads", 1) if has_joined_heads else 1
    shape = op("Shape", [x])
    rest = op("Mod", [op("Gather", [shape, constant(-1)]), constant(2 * max(heads, 1))])
    is_even = op("Cast", [op("Equal", [rest, constant(0)])], to=ir.DataType.INT64)
    one = op("Div", [constant(1), is_even], "heads of an even size for RotaryEmbedding")
    form.node.replace_input_with(0, op("Reshape", [x, op("Mul", [shape, one])]))
    form.editor.insert_before(form.node)
