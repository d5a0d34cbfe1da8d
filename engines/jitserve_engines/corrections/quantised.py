"""Graph edits that keep onnxruntime's 8-bit kernels for the CPU to the answers of the saved ops."""

import functools

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.graph.reading import all_nodes, constant_of, operand

_PRODUCTS = ("Conv", "Gemm", "MatMul")
# Between DequantizeLinear and QuantizeLinear, these get kernels that round in their own way.
_ROUNDED_OTHERWISE = ("Add", "Mul", "AveragePool", "GlobalAveragePool", "Softmax")
# The optimisers may move or drop these, and so bring a DequantizeLinear next to its user.
_PASSING = ("Cast", "Dropout", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
# For each integer product: the positions of its right operands, each with its zero point's.
_RIGHT_OPERANDS = {
    "MatMulInteger": {1: 3},
    "QLinearMatMul": {3: 5},
    "QLinearConv": {3: 5},
    "QGemm": {3: 5},
    "MatMulIntegerToFloat": {1: 5},
    "DynamicQuantizeMatMul": {1: 3},
    "QAttention": {1: 7},
    "DynamicQuantizeLSTM": {1: 9, 2: 11},
    "ConvInteger": {0: 2},  # Its kernel multiplies the weights by the image.
}
_LARGEST_SAFE = 64  # Two products of this and 255 fit in int16.
_OFFSET = 128

OPS = ("DequantizeLinear", *_RIGHT_OPERANDS)
"""A graph without these needs no edit."""


def keep_exact(model: ir.Model) -> None:
    """Change `model`, whose element types must have been inferred, in place."""
    editor = Editor("quantised")
    for node in list(all_nodes(model.graph)):
        if node.op_type in _RIGHT_OPERANDS:
            _avoid_saturation(node, editor)
        elif node.op_type in _ROUNDED_OTHERWISE:
            _keep_in_float(node, editor)
        elif node.op_type in _PRODUCTS and all(map(_dequantiser, node.inputs[:2])):
            if not _fits_integer_kernel(node):
                _keep_in_float(node, editor)
            elif weights := _dequantiser(operand(node, 1)):
                _dequantise_from_unsigned(weights, editor)


def hindering_optimisers(model: ir.Model) -> tuple[str, ...]:
    """Joined with a float bias, a product would no longer get an integer kernel."""
    products = (node for node in all_nodes(model.graph) if node.op_type == "MatMul")
    return ("MatMulAddFusion",) * any(all(map(_dequantiser, node.inputs)) for node in products)


@functools.cache
def saturates() -> bool:
    """Whether uint8 times int8 is summed in int16 here, as on x86 without VNNI."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]>'
        "g (uint8[8, 32] a, int8[32, 32] b) => (int32[8, 32] y) { y = MatMulInteger(a, b) }"
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    feed = {"a": np.full((8, 32), 255, np.uint8), "b": np.full((32, 32), 127, np.int8)}
    return bool((session.run(None, feed)[0] != 32 * 255 * 127).any())


def _avoid_saturation(node: ir.Node, editor: Editor) -> None:
    """Make uint8 times int8 a product of two uint8, by adding 128 to values and zero point."""
    positions = _RIGHT_OPERANDS[node.op_type]
    left = operand(node, int(node.op_type == "ConvInteger"))
    if left is None or left.dtype == ir.DataType.INT8:
        return
    if any(_may_saturate(operand(node, position)) for position in positions):
        for position, zero_position in positions.items():
            scale = operand(node, zero_position - 1) if len(positions) > 1 else None
            _make_unsigned(node, position, zero_position, scale, editor)


def _dequantise_from_unsigned(node: ir.Node, editor: Editor) -> None:
    """The other operand's type does not matter: onnxruntime turns int8 activations into uint8."""
    if _may_saturate(node.inputs[0]):
        _make_unsigned(node, 0, 2, operand(node, 1), editor)


def _may_saturate(value: ir.Value | None) -> bool:
    if value is None or value.dtype != ir.DataType.INT8 or not saturates():
        return False
    known = constant_of(value)
    return known is None or max(-int(known.min(initial=0)), known.max(initial=0)) > _LARGEST_SAFE


def _make_unsigned(
    node: ir.Node, position: int, zero_position: int, scale: ir.Value | None, editor: Editor
) -> None:
    """A zero point that was left out gets the shape of `scale`, or is a scalar."""
    values = node.inputs[position]
    assert values is not None
    if (zero := operand(node, zero_position)) is not None:
        zero = _unsigned(zero, editor)
    else:
        zero = editor.constant(_OFFSET, ir.DataType.UINT8)
        if scale is not None:
            zero = editor.op("Expand", [zero, editor.op("Shape", [scale])])
    node.resize_inputs(max(len(node.inputs), zero_position + 1))
    node.replace_input_with(position, _unsigned(values, editor))
    node.replace_input_with(zero_position, zero)
    editor.insert_before(node)


def _unsigned(value: ir.Value, editor: Editor) -> ir.Value:
    if (known := constant_of(value)) is not None:
        return editor.constant(known.view(np.uint8) ^ _OFFSET, ir.DataType.UINT8)
    wide = editor.op("Cast", [value], to=ir.DataType.INT32)
    moved = editor.op("Add", [wide, editor.constant(_OFFSET, ir.DataType.INT32)])
    return editor.op("Cast", [moved], to=ir.DataType.UINT8)


def _keep_in_float(node: ir.Node, editor: Editor) -> None:
    """A sum of one term is a copy that no optimiser sees through, so `node` is not fused."""
    for position, value in enumerate(node.inputs):
        if value is not None and _dequantiser(value):
            node.replace_input_with(position, editor.op("Sum", [value]))
            editor.insert_before(node)
            return


def _fits_integer_kernel(node: ir.Node) -> bool:
    """Such a kernel has a scale for each output channel at most, and adds the bias unscaled."""
    data, weights, bias = (_dequantiser(operand(node, position)) for position in range(3))
    assert data is not None and weights is not None
    if not _has_one_scale(data):
        return False
    if not _has_one_scale(weights) and not _scales_output_channels(weights, node):
        return False
    if bias is None:
        return True
    first, second, both = (constant_of(operand(each, 1)) for each in (data, weights, bias))
    zero = np.zeros(()) if operand(bias, 2) is None else constant_of(operand(bias, 2))
    if first is None or second is None or both is None or zero is None or zero.any():
        return False
    sizes = {second.size, both.size} - {1}
    return len(sizes) < 2 and np.allclose((first * second).ravel(), both.ravel(), 1e-5, 0)


def _has_one_scale(dequantiser: ir.Node) -> bool:
    scale = operand(dequantiser, 1)
    return scale is not None and scale.shape is not None and all(n == 1 for n in scale.shape)


def _scales_output_channels(weights: ir.Node, product: ir.Node) -> bool:
    stored = weights.inputs[0]
    if product.inputs[1] is not weights.outputs[0] or stored is None or not stored.shape:
        return False
    rank = len(stored.shape)
    is_first = product.op_type == "Conv" or product.attributes.get_int("transB") == 1
    is_along = weights.attributes.get_int("axis", 1) % rank == (0 if is_first else rank - 1)
    return is_along and not weights.attributes.get_int("block_size", 0)


def _dequantiser(value: ir.Value | None) -> ir.Node | None:
    node = value.producer() if value else None
    while node is not None and node.op_type in _PASSING and (source := operand(node, 0)):
        node = source.producer()
    return node if node is not None and node.op_type == "DequantizeLinear" else None
