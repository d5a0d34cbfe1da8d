"""Legacy elementwise ops, reductions and products."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from jitserve_engines.formats.legacy.spelling import LegacyOp, Spelling, apply_rule, never_0d
from jitserve_engines.formats.program import Literal, Op, Variable

_Spell: TypeAlias = Callable[[LegacyOp], list[Op]]

_FLOAT32_MAX = 3.4028234663852886e38


def _with(rule: str, **defaults: object) -> _Spell:
    """A rule, with attributes that the file may lack."""
    return lambda op: [apply_rule(replace(op, attributes={**defaults, **op.attributes}), rule)]


def _then_reshaped(op: Op, out: Variable, shape: list[int]) -> list[Op]:
    plain = Variable(out.name, out.dtype)
    first = replace(op, results=(plain, *op.results[1:]))
    return [first, Op("reshape", (plain, Literal(shape)), (out,), saved_as=op.saved_as)]


def _dot(op: LegacyOp) -> list[Op]:
    """Before Paddle 2.5, the summed axis was kept."""
    new = apply_rule(op, "dot(X, Y) -> Out")
    (x,), (out,) = op.inputs["X"], op.outputs["Out"]
    if not out.shape or x.shape is None or len(out.shape) != len(x.shape):
        return [new]
    return _then_reshaped(new, out, [-1, 1][: len(out.shape)])


def _reduction(name: str, dtype: str = "_") -> _Spell:
    axes = "AxisTensor|*AxisTensorList|dim"
    rule = f"{name}(X, {axes}, keepdim=keep_dim, {dtype}=out_dtype, _=in_dtype) -> Out"
    return never_0d(rule, dim=[0])


def _sum(op: LegacyOp) -> list[Op]:
    """Older versions did not widen a sum of int32, as the declared result shows."""
    first, *rest = _reduction("sum", "dtype")(op)
    dtype = first.attributes.get("dtype")
    if dtype is None and op.outputs["Out"][0].dtype == "int32":
        dtype = op.outputs["Out"][0].dtype
    return [replace(first, attributes={**first.attributes, "dtype": dtype}), *rest]


def _elementwise(name: str) -> Spelling:
    return f"{name}(X, Y, _=x_data_format, _=y_data_format) -> Out"


def _trace(op: LegacyOp) -> list[Op]:
    """Paddle 1.8 calls the axes `dim1` and `dim2`."""
    attributes = {name.replace("dim", "axis"): value for name, value in op.attributes.items()}
    return never_0d("trace(Input) -> Out")(replace(op, attributes=attributes))


def _closeness(name: str) -> Spelling:
    """The tolerances are saved as text, to keep their precision."""

    def spell(op: LegacyOp) -> list[Op]:
        texts = {key: op.attributes[key] for key in ("rtol", "atol") if key in op.attributes}
        numbers = {key: float(text) for key, text in texts.items()}
        exact = replace(op, attributes={**op.attributes, **numbers})
        rule = f"{name}(Input, Other, Rtol|rtol, Atol|atol) -> Out"
        return never_0d(rule, rtol=1e-5, atol=1e-8)(exact)

    return spell


def _whole_tensor_test(test: str, reduction: str) -> Spelling:
    """Paddle 1's isnan, isinf and isfinite give one answer for the whole tensor."""

    def spell(op: LegacyOp) -> list[Op]:
        each, (out,) = Variable(op.name), op.outputs["Out"]
        first = Op(test, op.inputs["X"], (each,), op.attributes, saved_as=op.name)
        return [first, *_then_reshaped(Op(reduction, (each,), (out,)), out, [1])]

    return spell


def _matmul(op: LegacyOp) -> list[Op]:
    attributes = dict(op.attributes)
    if attributes.get("head_number") == 1:
        del attributes["head_number"]
    rule = "matmul(X, Y, transpose_x=transpose_X, transpose_y=transpose_Y) -> Out"
    return never_0d(rule)(replace(op, attributes=attributes))


def _activation(name: str, renames: str = "") -> Spelling:
    arguments = ", ".join(filter(None, ["X", renames, "_=is_test"]))
    return f"{name}({arguments}) -> Out"


_ELEMENTWISE = {
    "add": "add",
    "div": "divide",
    "floordiv": "floor_divide",
    "fmax": "fmax",
    "fmin": "fmin",
    "heaviside": "heaviside",
    "max": "maximum",
    "min": "minimum",
    "mod": "remainder",
    "mul": "multiply",
    "pow": "elementwise_pow",
    "sub": "subtract",
}
# Paddle 1 saved `is_test` with all of these.
_ACTIVATIONS = (
    *("abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "elu", "exp", "floor", "gelu", "log"),
    *("log1p", "logsigmoid", "reciprocal", "relu", "relu6", "round", "rsqrt", "sigmoid", "sin"),
    *("sinh", "soft_relu", "softplus", "softsign", "sqrt", "square", "stanh", "swish", "tanh"),
    *("tanh_shrink", "thresholded_relu"),
)
_REDUCTIONS = ("all", "amax", "amin", "any", "max", "mean", "min", "prod")

SPELLINGS: dict[str, Spelling] = {
    **{f"elementwise_{old}": _elementwise(new) for old, new in _ELEMENTWISE.items()},
    "atan2": "atan2(X1, X2) -> Out",
    "clip": _with("clip(X, Min|min, Max|max) -> Out", min=-_FLOAT32_MAX, max=_FLOAT32_MAX),
    "grad_add": _elementwise("add"),
    "lerp": "lerp(X, Y, Weight) -> Out",
    "minus": "subtract(X, Y) -> Out",
    "nextafter": "nextafter(x, y) -> out",
    "pow": "pow(X, FactorTensor, y=factor, _=is_test) -> Out",
    "scale": "scale(X, ScaleTensor|scale) -> Out",
    "sum": "add_n(*X) -> Out",
    # Functions of one operand.
    **{name: _activation(name) for name in _ACTIVATIONS},
    **{name: f"{name}(x) -> out" for name in ("i0", "i0e", "i1", "i1e", "polygamma")},
    "brelu": _activation("hardtanh"),
    "hard_shrink": _activation("hardshrink"),
    "hard_sigmoid": _activation("hardsigmoid"),
    "hard_swish": _activation("hardswish"),
    "leaky_relu": _activation("leaky_relu", "negative_slope=alpha"),
    "mish": _activation("mish", "lambda=threshold"),
    "prelu": "prelu(X, Alpha, _=is_test) -> Out",
    "softshrink": _activation("softshrink", "threshold=lambda"),
    # Logic.
    **{f"{name}_v2": f"{name}(X) -> Out" for name in ("isfinite", "isinf", "isnan")},
    "allclose": _closeness("allclose"),
    "equal_all": never_0d("equal_all(X, Y) -> Out"),
    "isclose": _closeness("isclose"),
    "isfinite": _whole_tensor_test("isfinite", "all"),
    "isinf": _whole_tensor_test("isinf", "any"),
    "isnan": _whole_tensor_test("isnan", "any"),
    "where": "where(Condition, X, Y) -> Out",
    # Reductions and statistics.
    **{f"reduce_{name}": _reduction(name) for name in _REDUCTIONS},
    "bincount": "bincount(X, Weights, minlength) -> Out",
    "cummax": "cummax(x) -> out, indices",
    "cummin": "cummin(x) -> out, indices",
    "cumsum": _with("cumsum(X, axis) -> Out", axis=-1),
    "dist": never_0d("dist(X, Y) -> Out"),
    "frobenius_norm": _reduction("frobenius_norm"),
    "histogram": "histogram(X, Weight) -> Out",
    "l1_norm": never_0d("l1_norm(X) -> Out"),
    "logsumexp": never_0d("logsumexp(X) -> Out"),
    "mean": never_0d("mean_all(X) -> Out"),
    "nanmedian": never_0d("nanmedian(X) -> Out"),
    "p_norm": never_0d("p_norm(X) -> Out"),
    "reduce_sum": _sum,
    # Products.
    "addmm": "addmm(Input, X, Y, alpha=Alpha, beta=Beta) -> Out",
    "bilinear_tensor_product": "bilinear(X, Y, Weight, Bias) -> Out",
    "cross": "cross(X, Y, axis=dim) -> Out",
    "dot": _dot,
    "einsum": never_0d("einsum(*Operands) -> Out"),
    "fc": "fc(Input, W, Bias) -> Out",
    "matmul": _matmul,
    "matmul_v2": never_0d("matmul(X, Y, transpose_x=trans_x, transpose_y=trans_y) -> Out"),
    "mul": "matmul_with_flatten(X, Y, _=scale_x, _=scale_y, _=scale_out) -> Out",
    "multi_dot": never_0d("multi_dot(*X) -> Out"),
    "mv": "mv(X, Vec) -> Out",
    "trace": _trace,
}
