"""Products of vectors, matrices and tensors."""

import functools
import string

from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.compiler.lowering.ops.arithmetic import aligned, complex_operands
from jitserve_engines.compiler.lowering.ops.reductions import total
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import swap_last_axes, with_axes
from jitserve_engines.graph import GraphBuilder, Tensor

_FIRST_AXIS_OF_THREE = 9  # What Paddle saves when `cross` is given no axis.


def _transposed(g: GraphBuilder, x: Tensor, wanted: bool) -> Tensor:
    return swap_last_axes(g, x) if wanted and x.rank >= 2 else x


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


def _product(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    """Vectors become matrices first: onnxruntime fuses a Transpose into their MatMul wrongly."""
    x, y = aligned(g, x, y)
    if y.known_shape is not None and y.rank == 1:
        return g.op("Squeeze", _product(g, x, g.op("Unsqueeze", y, [1])), [-1])
    if x.known_shape is not None and x.rank == 1:
        return g.op("Squeeze", g.op("Unsqueeze", x, [0]) @ y, [-2])
    return x @ y


@lowers("matmul", "bmm", "mv")
def matmul(
    g: GraphBuilder,
    x: Tensor | Complex,
    y: Tensor | Complex,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
) -> Tensor | Complex:
    def product(left: Tensor, right: Tensor) -> Tensor:
        left, right = _transposed(g, left, transpose_x), _transposed(g, right, transpose_y)
        return _times(_product(g, left, right), alpha)

    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return product(x, y)
    a, b, c, d = complex_operands(g, x, y)
    return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


@lowers("matmul_with_flatten")
def matmul_with_flatten(
    g: GraphBuilder, x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Tensor:
    if (x.rank, y.rank, y_num_col_dims) == (x_num_col_dims + 1, 2, 1):
        return x @ y
    left = g.op("Flatten", x, axis=x_num_col_dims)
    right = y if (y.rank, y_num_col_dims) == (2, 1) else g.op("Flatten", y, axis=y_num_col_dims)
    if x_num_col_dims == 1 and y.rank == y_num_col_dims + 1:
        return left @ right
    return g.reshape(left @ right, [g.shape(x, 0, x_num_col_dims), g.shape(y, y_num_col_dims)])


@lowers("fc", limits="no `padding_weights`")
def fc(
    g: GraphBuilder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
) -> Tensor:
    if padding_weights or activation_type not in ("", "relu"):
        raise Refusal("it supports neither padded weights nor an activation other than relu")
    result = matmul_with_flatten(g, x, weight, x_num_col_dims=in_num_col_dims)
    if bias is not None:
        result = result + (bias if bias.rank == 1 else g.reshape(bias, [-1]))
    return g.op("Relu", result) if activation_type else result


@lowers("linear_v2")
def linear(
    g: GraphBuilder, x: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool = False
) -> Tensor:
    return _product(g, x, _transposed(g, weight, transpose_weight)) + bias


@lowers("addmm", "baddbmm")
def addmm(
    g: GraphBuilder, base: Tensor, x: Tensor, y: Tensor, *, beta: float = 1.0, alpha: float = 1.0
) -> Tensor:
    product = _times(x @ y, alpha)
    return product + _times(base, beta) if beta else product


@lowers("dot")
def dot(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    return g.cast(total(g, x * y, [-1]), x.dtype)


@lowers("multi_dot")
def multi_dot(g: GraphBuilder, factors: list[Tensor]) -> Tensor:
    return functools.reduce(functools.partial(_product, g), factors)


@lowers("einsum")
def einsum(g: GraphBuilder, operands: list[Tensor | Complex], *, equation: str) -> Tensor | Complex:
    """It is linear in each operand, so complex ones are taken apart one at a time."""
    for n, x in enumerate(operands):
        if isinstance(x, Complex):
            a, b = (
                einsum(g, [*operands[:n], part, *operands[n + 1 :]], equation=equation)
                for part in (x.real, x.imag)
            )
            if isinstance(a, Complex) and isinstance(b, Complex):
                return Complex(a.real - b.imag, a.imag + b.real)
            assert isinstance(a, Tensor)
            assert isinstance(b, Tensor)
            return Complex(a, b)
    return _real_einsum(g, [x for x in operands if isinstance(x, Tensor)], equation)


def _real_einsum(g: GraphBuilder, operands: list[Tensor], equation: str) -> Tensor:
    if "->" not in equation:
        once = sorted(label for label in equation if label.isalpha() and equation.count(label) == 1)
        equation += "->" + "..." * ("..." in equation) + "".join(once)
    inputs, output = equation.replace(" ", "").split("->")
    terms = inputs.split(",")
    # An ellipsis may stand for fewer axes in one operand than in another, but not in ONNX.
    spans = [x.rank - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    spare = "".join(label for label in string.ascii_letters if label not in equation)[: max(spans)]
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, spans, strict=True)]
    equation = f"{','.join(terms)}->{output.replace('...', spare)}"
    labels = dict.fromkeys(filter(str.isalpha, equation))
    if len(labels) > len(string.ascii_lowercase):
        raise Refusal("it has more than 26 labels")
    lowercase = dict(zip(labels, string.ascii_lowercase, strict=False))
    return g.op("Einsum", *operands, equation="".join(lowercase.get(c, c) for c in equation))


@lowers("kron")
def kron(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.rank, y.rank)
    if min(x.rank, y.rank) == 0:
        return x * y
    x, y = (with_axes(g, t, range(rank - t.rank)) for t in (x, y))
    blocks = g.op("Unsqueeze", x, list(range(1, 2 * rank, 2)))
    entries = g.op("Unsqueeze", y, list(range(0, 2 * rank, 2)))
    return g.reshape(blocks * entries, [g.size(x, axis) * g.size(y, axis) for axis in range(rank)])


@lowers("cross")
def cross(g: GraphBuilder, x: Tensor, y: Tensor, *, axis: int = _FIRST_AXIS_OF_THREE) -> Tensor:
    def along(axis: int) -> Tensor:
        def turned(vectors: Tensor, order: list[int]) -> Tensor:
            return g.op("Gather", vectors, order, axis=axis)

        ahead, behind = [1, 2, 0], [2, 0, 1]
        return turned(x, ahead) * turned(y, behind) - turned(x, behind) * turned(y, ahead)

    def first_of(axes: list[int]) -> list[Tensor]:
        if len(axes) == 1:
            return [along(axes[0])]
        is_three = g.op("Equal", g.size(x, axes[0]), 3)
        return g.if_(is_three, lambda: [along(axes[0])], lambda: first_of(axes[1:]))

    if axis != _FIRST_AXIS_OF_THREE:
        return along(axis)
    return first_of([n for n, size in enumerate(x.shape) if size in (3, -1)])[0].set_shape(x.shape)


@lowers("trace")
def trace(g: GraphBuilder, x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    def positions(axis: int) -> Tensor:
        return g.reshape(g.arange(g.size(x, axis)), [-1] + [1] * (x.rank - 1 - axis % x.rank))

    on_diagonal = g.op("Equal", positions(axis1) + offset, positions(axis2))
    return g.cast(total(g, g.op("Where", on_diagonal, x, 0), [axis1, axis2]), x.dtype)


@lowers("bilinear")
def bilinear(
    g: GraphBuilder, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    outputs, _, columns = (weight.static_size(axis) for axis in range(3))
    flat = g.op("Flatten", g.op("Transpose", weight, perm=[1, 0, 2]), axis=1)
    halfway = g.reshape(x @ flat, [-1, outputs, columns])
    result = g.op("Squeeze", halfway @ g.op("Unsqueeze", y, [2]), [2])
    return result if bias is None else result + bias
