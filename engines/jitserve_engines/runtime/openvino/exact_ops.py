"""The ops on which OpenVINO was compared with onnxruntime, and agreed.

The comparison ran ONNX's conformance cases and jitserve's op cases on both. Among the ops that
gave other answers, or crashed, are Loop, NonMaxSuppression, RoiAlign, DFT and Unique.
"""

import onnx_ir as ir

_EXACT = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Celu Clip Concat Constant ConstantOfShape Conv
ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp
Expand Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool
Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax Identity If
InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log
LogSoftmax LpNormalization MatMul MatMulInteger Max MaxPool Mean Min Mish Mod Mul Neg NonZero Not
OneHot Or PRelu Pad Pow QuantizeLinear RNN Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum
ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape
Resize Round ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax
Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK
Transpose Trilu Unsqueeze Where Xor
"""
_EXACT_OPS = frozenset(_EXACT.split())
_SCALAR_STEPS = ("Add", "Sub", "Mul", "Max", "Clip", "Where", "Gather", "Reshape", "Unsqueeze")
_QUOTIENT_DEPTH = 8
_INEXACT_TYPES = {ir.DataType.DOUBLE: "float64", ir.DataType.STRING: "strings"}


def inexact_use(graph: ir.Graph) -> str | None:
    """The first type or op of the graph that OpenVINO is not known to compute exactly."""
    nodes = list(graph.all_nodes())
    for value in (*graph.inputs, *(value for node in nodes for value in node.outputs)):
        if value.dtype in _INEXACT_TYPES:
            return _INEXACT_TYPES[value.dtype]
    return next(filter(None, map(_inexact_form, nodes)), None)


def _inexact_form(node: ir.Node) -> str | None:
    op, attributes = node.op_type, node.attributes
    if node.domain or op not in _EXACT_OPS:
        return op
    dtype = node.outputs[0].dtype or ir.DataType.FLOAT
    if op == "Mod" and not dtype.is_integer():
        return "Mod of floats"
    if op in ("Div", "Mod") and dtype.is_integer() and dtype.bitwidth < 32:
        return f"{op} of {dtype.numpy()}"
    if op == "QuantizeLinear" and dtype.bitwidth == 16:
        return "QuantizeLinear to 16 bits"
    if op == "Resize" and any(attributes.get_int(key) for key in ("antialias", "exclude_outside")):
        return "Resize with antialias or exclude_outside"
    if op in ("LSTM", "GRU", "RNN") and any(node.inputs[4:5]):
        return f"{op} with sequence lengths"
    if (op in ("Floor", "Ceil") or (op == "Cast" and dtype.is_integer())) and _is_quotient(node):
        return "a rounded quotient of floats"
    if attributes.get_int("ceil_mode") and _may_pool_only_padding(node):
        return f"{op} with ceil_mode and padding"
    return None


def _is_quotient(rounding: ir.Node) -> bool:
    """OpenVINO multiplies by a reciprocal, so a whole quotient can come out just below itself."""
    values = {value for value in rounding.inputs if value}
    for _ in range(_QUOTIENT_DEPTH):
        floats = (value for value in values if value.dtype and value.dtype.is_floating_point())
        nodes = [node for value in floats if (node := value.producer())]
        if any(node.op_type == "Div" for node in nodes):
            return True
        values = {v for node in nodes if node.op_type in _SCALAR_STEPS for v in node.inputs if v}
    return False


def _may_pool_only_padding(node: ir.Node) -> bool:
    """onnxruntime drops a last window that starts beyond the input, and OpenVINO keeps it."""
    kernel, strides, pads = (
        node.attributes.get_ints(key) or () for key in ("kernel_shape", "strides", "pads")
    )
    return any(pads) or any(size < stride for size, stride in zip(kernel, strides, strict=False))
