"""The ops on which OpenVINO was compared with onnxruntime, and agreed.

`python -m tests.conformance` repeats the comparison. Among the ops that gave other answers, or
crashed, are Loop, NonMaxSuppression, RoiAlign, DFT, Unique, QuantizeLinear and
LpNormalization.
"""

import zlib

import numpy as np
import onnx_ir as ir

from jitserve_engines.backends.openvino.limits import EXACT_INTEGERS

_EXACT = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu Clip Concat Constant ConstantOfShape Conv
ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp
Expand Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool
Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax Identity
InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log
LogSoftmax MatMul Max MaxPool Mean Min Mish Mod Mul Neg Not
OneHot Or PRelu Pad Pow RNN Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum
ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape
Resize Round ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax
Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK
Transpose Trilu Unsqueeze Where Xor
"""
_EXACT_OPS = frozenset(_EXACT.split())
_ROUNDING_INTEGERS = ("Gemm", "PRelu", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean")
_RECURRENT = ("LSTM", "GRU", "RNN")
_WEIGHTED = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_VIEWS = ("Cast", "DequantizeLinear", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


def inexact_use(graph: ir.Graph) -> str | None:
    """The first op, type or constant of the graph that OpenVINO is not known to compute exactly."""
    if form := next(filter(None, map(_inexact_form, graph)), None):
        return form
    if _reads_weights_in_two_ways(graph):
        return "the same weights in two layouts"
    values = [*graph.inputs, *graph.initializers.values()]
    values += [value for node in graph for value in node.outputs if value.name]
    return next(filter(None, map(_inexact_value, values)), None)


def _reads_weights_in_two_ways(graph: ir.Graph) -> bool:
    """OpenVINO finds packed weights by their address, whichever op they were packed for."""
    layouts: dict[tuple[int, int], list[object]] = {}
    for node in graph:
        if node.op_type not in _WEIGHTED:
            continue
        value = node.inputs[-1 if node.op_type == "Einsum" else 1]
        layout: list[object] = [node.op_type, *map(node.attributes.get, ("transB", "equation"))]
        while value and (view := value.producer()) and view.op_type in _VIEWS:
            layout += [view.op_type, view.attributes.get("perm")]
            value = view.inputs[0]
        if value and (tensor := ir.convenience.get_const_tensor(value)) is not None:
            content = tensor.size, zlib.crc32(tensor.tobytes())
            layout = [step.value if isinstance(step, ir.Attr) else step for step in layout]
            if layouts.setdefault(content, layout) != layout:
                return True
    return False


def _inexact_value(value: ir.Value) -> str | None:
    dtype = value.dtype
    if dtype is None:
        return "a value of unknown type"
    if dtype == ir.DataType.STRING:
        return "strings"
    if dtype.is_floating_point() and dtype != ir.DataType.FLOAT:
        return dtype.numpy().name  # It would be computed as float32, without rounding.
    tensor = ir.convenience.get_const_tensor(value)
    if tensor is None or not tensor.size or dtype == ir.DataType.BOOL:
        return None
    largest = max(float(tensor.numpy().max()), -float(tensor.numpy().min()))
    if dtype.is_floating_point():
        return "a subnormal constant" if 0 < largest < _SMALLEST_NORMAL else None
    if largest >= EXACT_INTEGERS and not all(map(_only_bounds_a_slice, value.uses())):
        return "an integer constant beyond 2^24"
    return None


def _only_bounds_a_slice(use: tuple[ir.Node, int]) -> bool:
    node, position = use
    if node.op_type in ("Concat", "Reshape", "Unsqueeze", "Identity"):
        result = node.outputs[0]
        return not result.is_graph_output() and all(map(_only_bounds_a_slice, result.uses()))
    return node.op_type == "Slice" and position in (1, 2)


def _inexact_form(node: ir.Node) -> str | None:
    op, attributes = node.op_type, node.attributes
    if node.domain or op not in _EXACT_OPS:
        return op
    dtype = node.outputs[0].dtype or ir.DataType.FLOAT
    reduction = attributes.get_string("reduction")
    if op == "Mod" and not dtype.is_integer():
        return "Mod of floats"
    if op in ("Div", "Mod") and dtype.is_integer() and dtype.bitwidth < 32:
        return f"{op} of {dtype.numpy()}"
    if dtype.is_integer() and (op in _ROUNDING_INTEGERS or reduction in ("add", "mul")):
        return f"{op} of integers"
    if op == "BitwiseNot" and dtype in (ir.DataType.UINT32, ir.DataType.UINT64):
        return f"{op} of {dtype.numpy()}"
    if op == "GridSample" and attributes.get_string("mode") == "nearest":
        return "GridSample of the nearest neighbour"
    if op == "LSTM" and (attributes.get_int("input_forget") or any(node.inputs[7:])):
        return "LSTM with coupled gates or peepholes"
    if op in _RECURRENT and {"activation_alpha", "activation_beta"} & attributes.keys():
        return f"{op} with parameters for its activations"
    if op == "ConvTranspose" and "output_shape" in attributes:
        return "ConvTranspose with output_shape"
    if op == "LayerNormalization" and any(value.name for value in node.outputs[1:]):
        return "the statistics of a LayerNormalization"
    if op == "Pad" and _is_negative_constant(node.inputs[1]):
        return "Pad with negative pads"
    if op == "PRelu" and _slope_widens(node):
        return "PRelu with a slope that is larger than its input"
    if op == "Dropout" and any(node.inputs[2:]):
        return "Dropout with a training mode"
    if op == "Resize" and any(attributes.get_int(key) for key in ("antialias", "exclude_outside")):
        return "Resize with antialias or exclude_outside"
    if op in _RECURRENT and any(node.inputs[4:5]):
        return f"{op} with sequence lengths"
    if attributes.get_int("ceil_mode") and _may_pool_only_padding(node):
        return f"{op} with ceil_mode and padding"
    return None


def _slope_widens(node: ir.Node) -> bool:
    """ONNX forbids that, but onnxruntime broadcasts both ways."""
    x, slope = (None if value is None else value.shape for value in node.inputs)
    if x is None or slope is None:
        return False
    pairs = zip(x[::-1], slope[::-1], strict=False)
    return len(slope) > len(x) or any(own == 1 and other != 1 for own, other in pairs)


def _is_negative_constant(value: ir.Value | None) -> bool:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return tensor is not None and bool((tensor.numpy() < 0).any())


def _may_pool_only_padding(node: ir.Node) -> bool:
    """onnxruntime drops a last window that starts beyond the input, and OpenVINO keeps it."""
    kernel, strides, pads = (
        node.attributes.get_ints(key) or () for key in ("kernel_shape", "strides", "pads")
    )
    return any(pads) or any(size < stride for size, stride in zip(kernel, strides, strict=False))
