"""Finds where a tensor may be empty: one part of a join, or the plane of an image."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from jitserve_engines.graph.nodes import ORIGIN
from jitserve_engines.graph.reading import stored_tensor

_Causes = frozenset[ir.Value]

# The result of each is empty just when one of its operands is.
_BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Where", "PRelu"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "And", "Or"),
)
# The result of each is empty just when its first operand is. A convolution fails before it
# would shrink an image to nothing.
_FOLLOWING = (
    *("Identity", "Cast", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Not"),
    *("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu", "Erf", "Clip"),
    *("Exp", "Log", "Neg", "Abs", "Sqrt", "Reciprocal", "Sin", "Cos", "Softplus", "Softmax"),
    *("Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization", "LayerNormalization"),
    *("QuantizeLinear", "DequantizeLinear", "DepthToSpace", "SpaceToDepth", "GlobalAveragePool"),
)
_MOVING_AXES = ("Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze")
_GIVE_PIXELS = ("Conv", "GlobalAveragePool", "GlobalMaxPool")


def open_axes(value: ir.Value) -> list[int] | None:
    """The axes whose size may be 0, or None if the rank is unknown. For a sequence, its items'."""
    if value.shape is None:
        return None
    return [axis for axis, size in enumerate(value.shape) if not isinstance(size, int) or size < 1]


def is_open_across(value: ir.Value, axis: int) -> bool:
    """Whether it may be empty on an axis other than this one."""
    axes = open_axes(value)
    return axes is None or any(other != axis % len(value.shape or ()) for other in axes)


def has_pixels(image: ir.Value) -> bool:
    """Whether its last two axes are surely not empty, even in a batch of no images."""
    pending, seen = [image], {image}
    while pending:
        value = pending.pop()
        axes, node = open_axes(value), value.producer()
        is_fixed = axes is not None and all(n < len(value.shape or ()) - 2 for n in axes)
        if is_fixed or stored_tensor(value) or (node and node.op_type in _GIVE_PIXELS):
            continue
        if node is None or node.op_type in _MOVING_AXES:
            return False
        operands = [each for each in node.inputs if each is not None]
        deciding = operands if node.op_type == "Concat" else _deciding_operands(node, operands)
        if not deciding:
            return False
        pending += set(deciding) - seen
        seen.update(deciding)
    return True


def joined_parts(node: ir.Node) -> list[ir.Value]:
    parts = node.inputs[2::3] if node.op_type == "QLinearConcat" else node.inputs
    return [part for part in parts if part is not None]


def uneven_concats(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    """`nodes` are in the order in which they run.

    Reading a size keeps onnxruntime from fusing across it, so parts that can only be empty
    together, as the branches of a convolutional network, are worth telling apart.
    """
    known: dict[ir.Value, _Causes] = {}

    def causes(value: ir.Value) -> _Causes:
        """The value is empty just when one of these is."""
        return frozenset() if open_axes(value) == [] else known.get(value, frozenset([value]))

    uneven = []
    for node in nodes:
        operands = [value for value in node.inputs if value is not None]
        if node.op_type in ("Concat", "QLinearConcat"):
            operands = joined_parts(node)
            axis = node.attributes.get_int("axis", 0)
            if len(set(map(causes, operands))) == 1:
                known[node.outputs[0]] = causes(operands[0])
            elif not _is_spliced(node) and any(is_open_across(part, axis) for part in operands):
                uneven.append(node)
        elif deciding := _deciding_operands(node, operands):
            known.update(dict.fromkeys(node.outputs, frozenset().union(*map(causes, deciding))))
    return uneven


def _is_spliced(node: ir.Node) -> bool:
    """The lowering of `x[i] = v` joins slices of `x` to a value that it has shaped to fit."""
    return node.metadata_props.get(ORIGIN, "").startswith("set_value")


def _deciding_operands(node: ir.Node, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
    """The operands whose emptiness is that of the results. None of them if it has other causes."""
    if node.op_type in _BROADCASTING:
        return operands
    return operands[:1] if node.op_type in _FOLLOWING or _leaves_something(node) else ()


def _leaves_something(node: ir.Node) -> bool:
    attributes = node.attributes
    if node.op_type in ("MaxPool", "AveragePool"):
        kernel = attributes.get_ints("kernel_shape", ())
        pads = attributes.get_ints("pads", [0] * 2 * len(kernel))
        is_dense = set(attributes.get_ints("dilations", [1])) == {1}
        return attributes.get_string("auto_pad", "").startswith("SAME") or (
            is_dense and all(sum(pads[n :: len(kernel)]) >= k - 1 for n, k in enumerate(kernel))
        )
    if node.op_type == "Resize" and len(node.inputs) == 3 and node.inputs[2] is not None:
        scales = ir.convenience.get_const_tensor(node.inputs[2])
        return scales is not None and bool((scales.numpy() >= 1).all())
    if node.op_type == "Gather":  # The lowering of a resize demands a pixel in each direction.
        return node.metadata_props.get(ORIGIN, "").startswith("nearest_interp")
    if node.op_type == "Split":
        axis = attributes.get_int("axis", 0)
        return all(
            part.shape and axis % len(part.shape) not in (open_axes(part) or ())
            for part in node.outputs
        )
    if node.op_type == "MatMul" and node.inputs[1] is not None:
        return open_axes(node.inputs[1]) == []
    return False
