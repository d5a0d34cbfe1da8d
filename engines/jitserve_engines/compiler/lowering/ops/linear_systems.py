"""Determinants, inverses and linear systems, by elimination with row pivoting in float64."""

from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.compiler.lowering.sizes import swap_last_axes
from jitserve_engines.graph import GraphBuilder, Tensor


def _diagonal_mask(g: GraphBuilder, x: Tensor) -> Tensor:
    steps = g.arange(g.size(x, -1))
    return g.op("Equal", g.op("Unsqueeze", steps, [1]), steps)


def _identity_like(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("Expand", g.cast(_diagonal_mask(g, x), x.dtype), g.shape(x))


def _eliminate(g: GraphBuilder, system: Tensor) -> tuple[Tensor, Tensor]:
    """Reduce the square on the left of [..., n, n + m] to the identity.

    Also gives the pivots as [..., n], signed so that their product is the determinant.
    """
    size = g.size(system, -2)
    rows = g.op("Unsqueeze", g.arange(size), [1])
    row_shape = g.sizes([g.shape(system, 0, -2), 1, g.size(system, -1)])

    def step(k: Tensor, matrix: Tensor, pivots: Tensor) -> list[Tensor]:
        here, is_here = g.sizes([k]), g.op("Equal", rows, k)
        column = g.op("Abs", g.op("Gather", matrix, here, axis=-1))
        chosen = g.op("ArgMax", g.op("Where", rows >= k, column, -1), axis=-2)
        row = g.op("GatherElements", matrix, g.op("Expand", chosen, row_shape), axis=-2)
        displaced = g.op("Gather", matrix, here, axis=-2)
        matrix = g.op("Where", g.op("Equal", rows, chosen), displaced, matrix)
        pivot = g.op("Gather", row, here, axis=-1)
        divisor = g.op("Where", g.op("Equal", pivot, 0), 1, pivot)
        # Dividing the column, not the row, makes two equal rows cancel exactly.
        cleared = matrix - g.op("Gather", matrix, here, axis=-1) / divisor * row
        signed = g.op("Where", g.op("Equal", chosen, k), pivot, -pivot)
        return [
            g.op("Where", is_here, row / divisor, cleared),
            g.op("Where", is_here, signed, pivots),
        ]

    ones = g.full([g.shape(system, 0, -1), 1], 1, "float64")
    reduced, pivots = g.loop(size, [g.cast(system, "float64"), ones], step)
    pivots.set_shape([*system.shape[:-1], 1])
    return reduced.set_shape(system.shape), g.op("Squeeze", pivots, [-1])


def _square(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.require(x, g.op("Equal", g.size(x, -1), g.size(x, -2)), "square matrices")


@lowers("det", limits="real matrices")
def det(g: GraphBuilder, x: Tensor) -> Tensor:
    _, pivots = _eliminate(g, _square(g, x))
    return g.cast(g.op("ReduceProd", pivots, [x.rank - 2], keepdims=0), x.dtype)


@lowers("slogdet_v2", limits="real matrices")
def slogdet_v2(g: GraphBuilder, x: Tensor) -> tuple[Tensor, Tensor]:
    """Paddle too goes through the determinant, so it overflows where that does."""
    determinant = det(g, x)
    return g.op("Sign", determinant), g.op("Log", g.op("Abs", determinant))


@lowers("slogdet", limits="real matrices")
def slogdet(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("Concat", *(g.op("Unsqueeze", part, [0]) for part in slogdet_v2(g, x)), axis=0)


def _solve_matrices(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    left = g.op("Expand", _square(g, x), g.sizes([g.shape(y, 0, -2), 1, 1]))
    right = g.op("Expand", y, g.sizes([g.shape(x, 0, -2), 1, 1]))
    reduced, pivots = _eliminate(g, g.op("Concat", left, right, axis=-1))
    solution = g.op("Slice", reduced, g.shape(x, -1), g.shape(reduced, -1), [-1])
    solution = g.cast(solution, x.dtype).set_shape(right.shape)
    return g.require(solution, ~g.op("Equal", pivots, 0), "matrices that are not singular")


@lowers("solve", limits="real matrices")
def solve(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    def of_vectors() -> list[Tensor]:
        return [g.op("Squeeze", _solve_matrices(g, x, g.op("Unsqueeze", y, [-1])), [-1])]

    if y.rank == 1:
        return of_vectors()[0]
    # Paddle takes `y` for a batch of vectors when it has the shape of one.
    pairs = zip(x.shape, y.shape, strict=False)
    if y.rank != x.rank - 1 or any(a != b and min(a, b) >= 0 for a, b in pairs):
        return _solve_matrices(g, x, y)
    if min(x.shape[-1], y.shape[-2]) >= 0 and x.shape[-1] != y.shape[-2]:
        return of_vectors()[0]
    differences = g.op("ReduceSum", g.op("Abs", g.shape(x, 0, -1) - g.shape(y)), keepdims=0)
    return g.if_(g.op("Equal", differences, 0), of_vectors, lambda: [_solve_matrices(g, x, y)])[0]


@lowers("inverse", limits="real matrices")
def inverse(g: GraphBuilder, x: Tensor) -> Tensor:
    return _solve_matrices(g, x, _identity_like(g, x))


@lowers("triangular_solve", limits="real matrices that are not singular")
def triangular_solve(
    g: GraphBuilder,
    x: Tensor,
    y: Tensor,
    *,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Tensor:
    x = g.op("Trilu", x, upper=upper)
    if unitriangular:
        x = g.op("Where", _diagonal_mask(g, x), 1, x)
    return _solve_matrices(g, swap_last_axes(g, x) if transpose else x, y)


@lowers("cholesky_solve", limits="real matrices that are not singular")
def cholesky_solve(g: GraphBuilder, y: Tensor, factor: Tensor, *, upper: bool = False) -> Tensor:
    halfway = triangular_solve(g, factor, y, upper=upper, transpose=upper)
    return triangular_solve(g, factor, halfway, upper=upper, transpose=not upper)


@lowers("matrix_power", limits="real matrices")
def matrix_power(g: GraphBuilder, x: Tensor, *, n: int) -> Tensor:
    if n == 0:
        return _identity_like(g, x)
    power = base = inverse(g, x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power
        if bit == "1":
            power = power @ base
    return power
