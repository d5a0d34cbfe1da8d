"""Divides a product with a very large matrix into products with blocks of its columns.

To open a session, onnxruntime holds each matrix three times for a moment: as saved, as it packs it,
and as packed in the store. Every sum keeps its terms and their order.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.graph.reading import all_nodes, attributes_of, is_used, opset_of
from jitserve_engines.tensors.signature import Array

LARGEST_BYTES = 32 << 20
_COLUMNS = 128  # The kernels work on so many at a time.
_NEGATIVE_AXES_OPSET = 11


def divide_large_products(model: ir.Model) -> bool:
    """Change `model` in place. False if it has none."""
    if opset_of(model) < _NEGATIVE_AXES_OPSET:
        return False
    editor = Editor("block")
    divided = [_divide(node, editor) for node in list(all_nodes(model.graph)) if _is_large(node)]
    return any(divided)


def _is_large(node: ir.Node) -> bool:
    if node.domain or node.op_type not in ("MatMul", "Gemm") or len(node.inputs) < 2:
        return False
    weight = node.inputs[1]
    if weight is None or not weight.is_initializer() or (tensor := weight.const_value) is None:
        return False
    is_matrix = tensor.dtype == ir.DataType.FLOAT and len(tensor.shape) == 2
    return is_matrix and tensor.nbytes > LARGEST_BYTES


def _divide(node: ir.Node, editor: Editor) -> bool:
    x, weight, *bias = filter(None, node.inputs)
    assert weight.const_value is not None and weight.graph is not None
    axis = 0 if node.attributes.get_int("transB", 0) else 1
    columns = weight.const_value.shape.numpy()[axis]
    fitting = columns * (LARGEST_BYTES // 4) // weight.const_value.nbytes
    width = max(1, fitting // _COLUMNS) * _COLUMNS
    if width >= columns or not all(_has_columns(each, columns) for each in bias):
        return False
    parts = []
    for start in range(0, columns, width):
        span = range(start, min(start + width, columns))
        operands = [_block(weight, axis, span, editor)]
        operands += [_block(each, -1, span, editor) for each in bias]
        attributes = attributes_of(node)
        parts.append(editor.op(node.op_type, [x, *operands], **attributes))
    for part in editor.insert_before(node):
        part.name = f"{node.name} {part.name}"  # A profile finds the saved op by it.
    _become_concat(node, parts)
    if not is_used(weight):
        weight.graph.initializers.pop(str(weight.name))
    return True


def _has_columns(bias: ir.Value, columns: int) -> bool:
    tensor = bias.const_value if bias.is_initializer() else None
    return tensor is not None and tensor.shape.numpy()[-1:] == (columns,)


def _block(whole: ir.Value, axis: int, span: range, editor: Editor) -> ir.Value:
    """A new initializer. It is cut out only when it is written, so that one is held at a time."""
    tensor, graph = whole.const_value, whole.graph
    assert tensor is not None and isinstance(graph, ir.Graph)
    shape = list(tensor.shape.numpy())
    shape[axis] = len(span)
    block = ir.LazyTensor(partial(_cut, tensor, axis, span), tensor.dtype, ir.Shape(shape))
    value = ir.val(editor.name(), const_value=block)
    graph.register_initializer(value)
    return value


def _cut(tensor: ir.TensorProtocol, axis: int, span: range) -> ir.Tensor[Array]:
    return ir.Tensor(np.split(tensor.numpy(), (span.start, span.stop), axis)[1])


def _become_concat(node: ir.Node, parts: Sequence[ir.Value]) -> None:
    node.op_type = "Concat"
    node.resize_inputs(len(parts))
    for position, part in enumerate(parts):
        node.replace_input_with(position, part)
    node.attributes.clear()
    node.attributes["axis"] = ir.AttrInt64("axis", -1)
