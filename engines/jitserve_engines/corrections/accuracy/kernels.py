"""The kernels that lose small values on some back end, and what takes the place of each."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from jitserve_engines.corrections.accuracy import functions, paddle_functions
from jitserve_engines.corrections.accuracy.undoing import mark_sigmoid
from jitserve_engines.corrections.reading import (
    is_from_paddle,
    number_of,
    readers,
    unmoved,
)
from jitserve_engines.corrections.terms import Term
from jitserve_engines.graph.reading import attribute, kind_of, made_by

FAST_ERROR = 2e-7

_FLOAT32 = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_FLOAT64 = (ir.DataType.DOUBLE,)


@dataclass(frozen=True)
class Kernel:
    exact: Callable[..., Term]
    """Given the node and its operands."""
    error: float = FAST_ERROR
    """The fast kernel's absolute error in float32. Nothing hides one in float64."""
    only_near_one: bool = False
    """Whether its relative error is small too, so that only a cancellation can show it."""
    dtypes: tuple[ir.DataType, ...] = _FLOAT32
    applies: Callable[[ir.Node], bool] = lambda node: True
    oldest_opset: int = 0


def sigmoid(node: ir.Node, x: Term) -> Term:
    formula = paddle_functions.sigmoid if is_from_paddle(node) else functions.sigmoid
    return mark_sigmoid(x, formula(x))


def _tanh(node: ir.Node, x: Term) -> Term:
    is_rough = is_from_paddle(node) and x.dtype != ir.DataType.DOUBLE
    return paddle_functions.tanh(x) if is_rough else functions.tanh(x)


def _erf(node: ir.Node, x: Term) -> Term:
    return paddle_functions.erf(x) if is_from_paddle(node) else functions.erf(x)


def _softplus(node: ir.Node, x: Term) -> Term:
    return paddle_functions.softplus(x) if is_from_paddle(node) else functions.softplus(x)


def _swish(alpha: float) -> Callable[..., Term]:
    return lambda node, x: x * sigmoid(node, x * node.attributes.get_float("alpha", alpha))


def _tanh_gelu(node: ir.Node, x: Term, bias: Term | None = None) -> Term:
    x = x if bias is None else x + bias
    curve = _tanh(node, (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    return x * 0.5 * (curve + 1)


def _elu(node: ir.Node, x: Term) -> Term:
    alpha, below = node.attributes.get_float("alpha", 1.0), functions.negative_part(x)
    return (
        x.op("Relu") + functions.expm1(below / alpha if node.op_type == "Celu" else below) * alpha
    )


def _selu(node: ir.Node, x: Term) -> Term:
    alpha, below = node.attributes.get_float("alpha", 1.6732632), functions.negative_part(x)
    if is_from_paddle(node):
        curve = below.op("Exp") * alpha - alpha
    else:
        curve = functions.expm1(below) * alpha
    return (x.op("Relu") + curve) * node.attributes.get_float("gamma", 1.0507010)


def _centred_norm(node: ir.Node, x: Term, scale: Term, bias: Term) -> Term:
    """The kernel takes `mean * scale` from `x * scale`, which cancels digits in an even channel."""
    epsilon = node.attributes.get_float("epsilon", 1e-5)
    return (x - x.op("GlobalAveragePool")).op("InstanceNormalization", scale, bias, epsilon=epsilon)


def _is_raised(erf: ir.Node) -> bool:
    """As in a GELU, where 1 is added and so its values near 0 do not count."""
    return all(_adds_one(reader) for reader in readers(erf.outputs[0]))


def _is_softplus(log: ir.Node) -> bool:
    total = made_by(log.inputs[0], "Add")
    return total is not None and _adds_one(total) and any(made_by(v, "Exp") for v in total.inputs)


def _adds_one(node: ir.Node | None) -> bool:
    return node is not None and kind_of(node) == "Add" and 1 in map(number_of, node.inputs)


def _only_averages(softmax: ir.Node) -> bool:
    """As in attention, where the largest weight hides the smallest ones."""
    for reader in readers(softmax.outputs[0]):
        values = reader.inputs[-1] if reader and kind_of(reader) == "MatMul" else None
        if not (values and made_by(unmoved(values), "Add", "Concat", "Conv", "Gemm", "MatMul")):
            return False
    return True


_ANY = _FLOAT32 + _FLOAT64
_ELU = Kernel(_elu, applies=lambda node: not is_from_paddle(node))  # Paddle's is the fast form.
KERNELS = {
    "Sigmoid": Kernel(sigmoid, dtypes=_ANY),
    "Swish": Kernel(_swish(1.0), dtypes=_ANY),
    "SwiGLU": Kernel(lambda node, x, y: _swish(1.0)(node, x) * y, dtypes=_ANY),
    "com.microsoft.QuickGelu": Kernel(_swish(1.702), dtypes=_ANY),
    "Tanh": Kernel(_tanh, only_near_one=True, dtypes=_ANY),
    "Gelu": Kernel(_tanh_gelu, applies=lambda node: attribute(node, "approximate") == "tanh"),
    "com.microsoft.FastGelu": Kernel(_tanh_gelu),
    "Erf": Kernel(_erf, 4e-7, applies=lambda node: is_from_paddle(node) or not _is_raised(node)),
    "Softplus": Kernel(_softplus, 8e-6),
    "Mish": Kernel(lambda node, x: x * _softplus(node, x).op("Tanh"), 1e-6),
    "Elu": _ELU,
    "Celu": _ELU,
    "Selu": Kernel(_selu),
    "Softmax": Kernel(
        lambda node, x: paddle_functions.softmax(x, attribute(node, "axis", -1)),
        error=2e-28,
        dtypes=(ir.DataType.FLOAT, ir.DataType.DOUBLE),
        applies=lambda node: is_from_paddle(node) and not _only_averages(node),
        oldest_opset=18,
    ),
    "InstanceNormalization": Kernel(_centred_norm, 1e-4),
    "Log": Kernel(lambda _, x: functions.log_of_sum(x), 8e-6, applies=_is_softplus),
    "Sin": Kernel(lambda _, x: functions.wave(x, 0), dtypes=_FLOAT64),
    "Cos": Kernel(lambda _, x: functions.wave(x, 1), dtypes=_FLOAT64),
}
