"""The random ops that Paddle saved in `cases/random.py` draw from Paddle's distributions."""

import itertools
import math

import numpy as np
import pytest

from jitserve_engines.loading import load
from jitserve_engines.runtime.engine import Run
from tests.distributions import (
    assert_counts,
    assert_follows,
    assert_independent,
    normal_cdf,
    uniform_cdf,
)
from tests.layers import DIALECTS
from tests.op_cases.store import STORED, read_archive, unpack

ARCHIVES = {dialect: read_archive(STORED / f"random.{dialect}.tar.xz") for dialect in DIALECTS}
ROWS = 4000
X = np.zeros((ROWS, 3), "float32")
SHARES = np.tile(np.array([0.1, 0.5, 0.15, 0.25], "float32"), (ROWS, 1))

both = pytest.mark.parametrize("dialect", DIALECTS)


@pytest.fixture
def drawing(tmp_path):
    def open_case(name, dialect="paddle3"):
        function = load(unpack(ARCHIVES[dialect][f"drawn_{name}"], tmp_path)).function("forward")
        scale = np.ones((), "float32")
        return lambda *inputs, seed=0: function.engine.run([*inputs, scale], Run(seed=seed))

    return open_case


def rows(*values):
    return np.tile(np.array(values, "float32"), (ROWS, 1))


def column(value):
    return np.full(ROWS, value, "float32")


@both
def test_gaussian(drawing, dialect):
    draw = drawing("gaussian", dialect)
    first, second, shifted, wide = draw(X)
    for numbers in (first, second, wide):
        assert_follows(numbers, normal_cdf(0, 1))
    assert_follows(shifted, normal_cdf(3, 0.5))
    assert_independent([first[1:], first[:-1], second[1:], wide[1:], draw(X, seed=1)[0][1:]])
    assert draw(X[:0])[0].shape == (0, 3)


@both
def test_uniform(drawing, dialect):
    first, second, shifted, wide, single = drawing("uniform", dialect)(X)
    for numbers in (first, second, wide):
        assert_follows(numbers, uniform_cdf(0, 1))
    assert_follows(shifted, uniform_cdf(-2, 6))
    assert_independent([*first.T, *second.T, *shifted.T])
    assert single.shape == () and 0 <= single < 1


@both
def test_integers_and_orders(drawing, dialect):
    draw = drawing("integers", dialect)
    small, large, _ = draw(X)
    assert_counts(small + 3, [1 / 7] * 7)
    assert_follows(large, uniform_cdf(-(2**31), 2**31))
    assert_counts(large % 8, [1 / 8] * 8)
    orders = list(itertools.permutations(range(4)))
    drawn = [orders.index(tuple(draw(X[:1], seed=seed)[2])) for seed in range(600)]
    assert_counts(drawn, [1 / 24] * 24)


@both
def test_in_place(drawing, dialect):
    uniform, gaussian = drawing("in_place", dialect)(X)
    assert_follows(uniform, uniform_cdf(2, 5))
    assert_follows(gaussian, normal_cdf(1, 2))


def test_integers_in_place(drawing):
    assert_counts(drawing("random")(X)[0], [0, 0, *[0.2] * 5])


def test_gaussian_like_a_batch(drawing):
    (numbers,) = drawing("like_batch", "paddle2")(X)
    assert numbers.shape == (ROWS, 5)
    assert_follows(numbers, normal_cdf(0, 2))


@both
def test_exponential(drawing, dialect):
    assert_follows(drawing("exponential", dialect)(X)[0], lambda x: 1 - np.exp(-2 * x))


@both
def test_truncated_gaussian(drawing, dialect):
    (numbers,) = drawing("truncated", dialect)(X)
    cdf = normal_cdf(1, 0.5)
    assert numbers.min() >= 0 and numbers.max() <= 2
    assert_follows(numbers, lambda x: (cdf(x) - cdf(0)) / (cdf(2) - cdf(0)))


def test_bernoulli(drawing):
    (numbers,) = drawing("bernoulli")(rows(0.1, 0.5, 0.99))
    for drawn, chance in zip(numbers.T, (0.1, 0.5, 0.99), strict=True):
        assert_counts(drawn, [1 - chance, chance])


@both
def test_multinomial(drawing, dialect):
    chances = np.array([0, 0.5, 0.1, 0, 0.4, 0])
    one, two, five = drawing("multinomial", dialect)(rows(*chances * 7))
    assert_counts(one, chances)
    pairs = np.outer(chances, chances)
    assert_counts(five[:, :2] @ [6, 1], pairs.ravel())
    assert_counts(two @ [6, 1], (pairs * (1 - np.eye(6)) / (1 - chances[:, None])).ravel())


def test_gumbel_softmax(drawing):
    soft, hard = drawing("gumbel_softmax")(np.log(rows(0.2, 0.1, 0.7)))
    assert_counts(hard @ [0, 1, 2], [0.2, 0.1, 0.7])
    noise = np.log(soft[:, 0] / soft[:, 1]) * 0.5 - math.log(2)
    assert_follows(noise, lambda x: 1 / (1 + np.exp(-x)))


@both
def test_top_p_cuts_the_category_that_crosses_it(drawing, dialect):
    scores, ids = drawing("top_p", dialect)(SHARES, column(0.8))
    assert_counts(ids, np.array([0, 0.5, 0.05, 0.25]) / 0.8)
    np.testing.assert_array_equal(scores, SHARES[0][ids])


@both
def test_top_p_keeps_above_its_threshold(drawing, dialect):
    _, ids = drawing("top_p_above", dialect)(SHARES, column(1), column(0.2))
    assert_counts(ids, [0, 0.5, 0, 0.5])


def test_top_p_that_does_not_truncate(drawing):
    draw = drawing("top_p_whole")
    assert_counts(draw(SHARES, column(0.8), column(0))[1], np.array([0, 0.5, 0.15, 0.25]) / 0.9)
    assert_counts(draw(SHARES, column(1), column(0.2))[1], [0, 2 / 3, 0, 1 / 3])
    assert_counts(draw(SHARES, column(1), column(0.9))[1], [0, 1, 0, 0])


def test_sampling_id(drawing):
    assert_counts(drawing("sampling_id", "paddle2")(SHARES / 2)[0], [0.05, 0.25, 0.075, 0.625])


def test_every_step_of_nested_loops_and_branches_draws_anew(drawing):
    (steps,) = drawing("steps", "paddle2")(X[:4])
    assert len(steps) == 12
    assert_follows(steps, uniform_cdf(0, 1))
    assert_independent(steps)


def test_dropout_in_training_mode(drawing):
    upscaled, plain = drawing("prenet")(X + 3)
    assert_counts(upscaled / 4, [0.25, 0.75])
    assert_counts(plain / 3, [0.25, 0.75])
    assert np.unique(upscaled).tolist() == [0, 4]
    assert_independent([upscaled, plain])


def test_poisson(drawing):
    draw = drawing("poisson")
    for rates in ((0.01, 3, 9.9), (10, 37, 1000)):
        for counts, rate in zip(draw(rows(*rates))[0].T, rates, strict=True):
            logs = [k * math.log(rate) - rate - math.lgamma(k + 1) for k in range(1300)]
            assert_counts(counts, np.exp(logs))
    assert not draw(X)[0].any()


def test_binomial(drawing):
    draw = drawing("binomial")
    for trials, chances in (((5, 1000, 20), (0.9, 0.005, 0.5)), ((80, 900, 7), (0.4, 0.8, 1))):
        (hits,) = draw(rows(*trials), rows(*chances))
        for counts, n, p in zip(hits.T, trials, chances, strict=True):
            assert_counts(
                counts, [math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n + 1)]
            )


def test_gamma(drawing):
    half, one, two = drawing("gamma")(rows(0.5, 1, 2))[0].T
    assert_follows(np.sqrt(2 * half), lambda x: 2 * normal_cdf(0, 1)(x) - 1)
    assert_follows(one, lambda x: 1 - np.exp(-x))
    assert_follows(two, lambda x: 1 - (1 + x) * np.exp(-x))


def test_dirichlet(drawing):
    draw = drawing("dirichlet")
    shares = np.concatenate([draw(rows(1, 0.5, 2.5)[:1], seed=seed)[0] for seed in range(500)])
    np.testing.assert_allclose(shares.sum(axis=1), 1, rtol=1e-6)
    assert_follows(shares[:, 0], lambda x: 1 - (1 - x) ** 3)
