"""Distributions without a formula: proposals are drawn until one is accepted for every entry.

Gamma follows Marsaglia and Tsang (2000), and the two counts Hörmann's transformed rejection (1993).
"""

from collections.abc import Callable

import numpy as np

from jitserve_engines.compiler.lowering import draws
from jitserve_engines.compiler.lowering.checks import require_all
from jitserve_engines.compiler.lowering.ops.special import lgamma
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.graph import GraphBuilder, Tensor

_SMALL_MEAN = 10  # Below it the rejection does not hold, and the probabilities are summed instead.
_SMALL_COUNTS = 50  # With a small mean, a larger count is rarer than one in 1e18.
_LARGEST = 1e10  # Above it, the logarithms of probabilities are lost in rounding.


@lowers("standard_gamma")
def standard_gamma(g: GraphBuilder, x: Tensor) -> Tensor:
    alpha = _within(g, x, np.finfo("float64").max, "finite concentrations that are not negative")
    d = g.op("Where", alpha < 1, alpha + 1, alpha) - 1 / 3

    def propose() -> tuple[Tensor, Tensor]:
        z = draws.normal(g, g.shape(x))
        root = z / g.op("Sqrt", d * 9) + 1
        cube = root * root * root
        bound = z * z / 2 + d * (1 - cube + g.op("Log", cube))
        return d * cube, (root > 0) & (g.op("Log", draws.uniform(g, g.shape(x))) < bound)

    shrinking = g.op("Pow", draws.uniform(g, g.shape(x)), 1 / alpha)
    numbers = _until_accepted(g, alpha, propose) * g.op("Where", alpha < 1, shrinking, 1)
    smallest = float(np.finfo(np.promote_types(x.dtype, "float32")).tiny)
    return g.cast(g.op("Max", numbers, smallest), x.dtype)


@lowers("dirichlet")
def dirichlet(g: GraphBuilder, x: Tensor) -> Tensor:
    parts = standard_gamma(g, x)
    return parts / g.op("ReduceSum", parts, [-1])


@lowers("poisson", limits="rates up to 1e10")
def poisson(g: GraphBuilder, x: Tensor) -> Tensor:
    given = _within(g, x, _LARGEST, "rates from 0 to 1e10 for poisson")
    small = _by_sums(g, g.op("Exp", -given), lambda k: given / (k + 1))
    rate = g.op("Max", given, _SMALL_MEAN)
    b = g.op("Sqrt", rate) * 2.53 + 0.931
    scale = 1.1328 / (b - 3.4) + 1.1239

    def log_chance(k: Tensor) -> Tensor:
        return k * g.op("Log", rate) - rate - _log_factorial(g, k)

    large = _by_rejection(g, b * 0.02483 - 0.059, b, rate + 0.43, scale, log_chance)
    return g.cast(g.op("Where", given < _SMALL_MEAN, small, large), x.dtype)


@lowers("binomial", limits="up to 1e10 trials")
def binomial(g: GraphBuilder, count: Tensor, chance: Tensor) -> Tensor:
    trials = g.op("Floor", _within(g, count, _LARGEST, "from 0 to 1e10 trials for binomial"))
    given = _within(g, chance, 1, "probabilities from 0 to 1 for binomial")
    rarer = g.op("Min", given, 1 - given)
    none = g.op("Pow", 1 - rarer, trials)
    small = _by_sums(g, none, lambda k: (trials - k) / (k + 1) * rarer / (1 - rarer))
    is_small = trials * rarer < _SMALL_MEAN
    large = _large_binomial(
        g, g.op("Where", is_small, 100, trials), g.op("Where", is_small, 0.5, rarer)
    )
    hits = g.op("Where", is_small, g.op("Min", small, trials), large)
    return g.cast(g.op("Where", given > 0.5, trials - hits, hits), "int64")


def _large_binomial(g: GraphBuilder, n: Tensor, p: Tensor) -> Tensor:
    deviation = g.op("Sqrt", n * p * (1 - p))
    b = deviation * 2.53 + 1.15

    def log_weight(k: Tensor) -> Tensor:
        weight = k * g.op("Log", p / (1 - p)) - _log_factorial(g, k) - _log_factorial(g, n - k)
        return g.op("Where", k <= n, weight, -np.inf)

    peak = log_weight(g.op("Floor", (n + 1) * p))
    a, scale = b * 0.0248 + p * 0.01 - 0.0873, (5.1 / b + 2.83) * deviation
    return _by_rejection(g, a, b, n * p + 0.5, scale, lambda k: log_weight(k) - peak)


def _within(g: GraphBuilder, x: Tensor, largest: float, expects: str) -> Tensor:
    """Also keeps out NaN, for which no proposal would ever be accepted."""
    x = g.cast(x, "float64")
    return require_all(g, x, (x >= 0) & (x <= largest), expects)


def _log_factorial(g: GraphBuilder, k: Tensor) -> Tensor:
    return lgamma(g, k + 1)


def _by_sums(g: GraphBuilder, first: Tensor, ratio: Callable[[Tensor], Tensor]) -> Tensor:
    """A count whose probabilities start at `first`, and go from k to k + 1 by `ratio(k)`."""

    def step(k: Tensor, left: Tensor, chance: Tensor, count: Tensor) -> list[Tensor]:
        left = left - chance
        return [left, chance * ratio(g.cast(k, "float64")), count + g.cast(left >= 0, "float64")]

    shape = g.shape(first)
    start = [draws.uniform(g, shape), first, g.full(shape, 0, "float64")]
    return g.loop(_SMALL_COUNTS, start, step)[-1]


def _by_rejection(
    g: GraphBuilder,
    a: Tensor,
    b: Tensor,
    centre: Tensor,
    scale: Tensor,
    log_chance: Callable[[Tensor], Tensor],
) -> Tensor:
    def propose() -> tuple[Tensor, Tensor]:
        u, v = draws.uniform(g, g.shape(b)) - 0.5, draws.uniform(g, g.shape(b))
        edge = 0.5 - g.op("Abs", u)
        k = g.op("Floor", (a * 2 / edge + b) * u + centre)
        return k, (k >= 0) & (g.op("Log", v * scale / (a / (edge * edge) + b)) <= log_chance(k))

    return _until_accepted(g, b, propose)


def _until_accepted(
    g: GraphBuilder, like: Tensor, propose: Callable[[], tuple[Tensor, Tensor]]
) -> Tensor:
    """`propose` gives numbers that are not negative, and whether each is accepted."""

    def trial(numbers: Tensor) -> list[Tensor]:
        proposed, is_accepted = propose()
        numbers = g.op("Where", (numbers < 0) & is_accepted, proposed, numbers)
        return [g.op("ReduceSum", g.cast(numbers < 0, "int64"), keepdims=0) > 0, numbers]

    return g.while_(g.constant(True), [g.full(g.shape(like), -1, "float64")], trial)[0]
