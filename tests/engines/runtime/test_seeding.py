"""ONNX's random ops draw from the call's seed, in every opset and inside every kind of loop."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_ir as ir
import pytest

from jitserve_engines.backends.opening import traits_of
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.errors import InputError
from jitserve_engines.loading import load
from jitserve_engines.runtime.engine import Run
from tests.distributions import (
    assert_counts,
    assert_follows,
    assert_independent,
    normal_cdf,
    uniform_cdf,
)
from tests.engines.passes.graphs import parse

X = np.zeros((3, 2000), "float32")


def engine_of(body, inputs="float[N, M] x", **options):
    return compile_model(parse(inputs, body, **options))


def run(engine, *inputs, seed=0):
    return engine.run(inputs, Run(seed=seed))


@pytest.fixture(scope="module")
def noise():
    return engine_of("y = RandomUniformLike<dtype=11>(x)")


@pytest.mark.parametrize("opset", [9, 22])
def test_every_opset_has_the_distributions(opset):
    engine = engine_of(
        """a = RandomUniformLike<low=-1.0, high=3.0>(x)
        b = RandomUniformLike<low=-1.0, high=3.0>(x)
        c = RandomNormalLike<mean=2.0, scale=0.5, seed=1.0>(x)  d = RandomNormal<shape=[3, 2000]>()
        e = RandomUniform<shape=[3, 2000], dtype=11>()
        f = Multinomial<sample_size=3000>(logits)""",
        outputs="a b c d e f",
        opset=opset,
        logits=np.log([[1, 2, 1e-30, 5], [1, 1, 1, 1]]) + 1000,
    )
    a, b, c, d, e, f = run(engine, X)
    assert [x.dtype.name for x in (a, c, e, f)] == ["float32", "float32", "float64", "int32"]
    assert_follows(a, uniform_cdf(-1, 3))
    assert_follows(c, normal_cdf(2, 0.5))
    assert_follows(d, normal_cdf(0, 1))
    assert_follows(e, uniform_cdf(0, 1))
    assert_counts(f[0], [1 / 8, 2 / 8, 0, 5 / 8])
    assert_counts(f[1], [1 / 4] * 4)
    assert_independent([*a, *b, *c, *d, *e])
    assert_independent(c.reshape(2, -1))  # The two halves are made from the same bits.


@pytest.mark.parametrize("opset", [7, 9, 11, 14])
def test_any_shape_is_filled(opset):
    engine = engine_of("y = RandomNormalLike(x)", "float[] x", opset=opset)
    for shape in ((), (1,), (3, 1, 5), (0, 3), (3, 0), (0,)):
        (y,) = run(engine, np.zeros(shape, "float32"))
        assert y.shape == shape and len(np.unique(y)) == y.size and np.isfinite(y).all()


def test_a_seed_repeats_a_call_whatever_else_runs(noise):
    (first,) = run(noise, X, seed=2**64 - 1)

    def call(n):
        engine = noise.clone()
        engine.run([X])
        return engine.run([X], Run(all_cores=n % 2 == 0, seed=2**64 - 1))[0]

    with ThreadPoolExecutor(3) as threads:
        assert all(np.array_equal(each, first) for each in threads.map(call, range(6)))


def test_a_seed_repeats_a_call_in_another_process(tmp_path, cache):
    model = parse("float[N, M] x", "y = RandomNormalLike(x)")
    ir.save(model, tmp_path / "model.onnx")
    function = load(tmp_path).function("forward")
    assert [spec.name for spec in function.inputs] == ["x"]
    script = f"""
import sys, numpy
from jitserve_engines.loading import load
from jitserve_engines.runtime.engine import Run
engine = load({str(tmp_path)!r}).function("forward").engine
assert "onnx_ir" not in sys.modules and engine.compiled.traits.random
print(engine.run([numpy.zeros((1, 3), "float32")], Run(seed=7))[0].tolist())"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ, text=True)
    assert printed.strip() == str(run(function.engine, X[:1, :3], seed=7)[0].tolist())


def test_calls_without_a_seed_differ(noise):
    answers = [noise.run([X], run)[0].tobytes() for run in (None, None, Run(), Run())]
    assert len(set(answers)) == 4


def test_neighbouring_seeds_have_nothing_in_common(noise):
    numbers = np.concatenate([run(noise, X[:1, :8], seed=seed)[0] for seed in range(2000)])
    assert_follows(numbers[:, 0], uniform_cdf(0, 1))
    assert_independent([*numbers[1:].T, *numbers[:-1].T])


def test_successive_numbers_fill_a_cube_in_all_their_digits(noise):
    (numbers,) = run(noise, np.zeros((100_000, 3), "float32"))
    assert numbers.min() > 0 and numbers.max() < 1
    for shift in (0, 12, 24, 36, 46):
        digits = (numbers * 2.0 ** (shift + 4)).astype("int64") % 16
        assert_counts(digits @ [256, 16, 1], [16**-3] * 16**3)


LOOPS = {
    "nested loops": """
        stack = Loop(two, on) <body = outer (int64 i, bool c) => (bool d, float[2, N, M] inner) {
            d = Identity(c)
            inner = Loop(two, on) <body = each (int64 j, bool e) => (bool f, float[N, M] r) {
                f = Identity(e)
                r = If(e) <then_branch = a () => (float[N, M] p) { p = RandomUniformLike(x) },
                           else_branch = b () => (float[N, M] q) { q = Identity(x) }> }> }>
        y = Identity(stack)""",
    "scan": """
        y = Scan<num_scan_inputs=1, scan_input_axes=[-2], scan_input_directions=[1],
                 body = step (float[M] row) => (float[M] r) { r = RandomUniformLike(row) }>(x)""",
    "sequence map": """
        rows = SplitToSequence(x)
        made = SequenceMap<body = step (float[1, M] row) => (float[1, M] r) {
            r = RandomUniformLike(row) }>(rows)
        y = ConcatFromSequence<axis=0>(made)""",
}


@pytest.mark.parametrize("kind", LOOPS)
def test_every_step_draws_anew(kind):
    engine = engine_of(LOOPS[kind], two=2, on=True)
    (y,) = run(engine, X)
    assert_follows(y, uniform_cdf(0, 1))
    assert_independent(y.reshape(-1, X.shape[1]))
    assert np.array_equal(y, run(engine, X)[0])
    assert traits_of(engine).random and traits_of(engine).mixes_rows


def test_bernoulli_gives_1_with_its_probability():
    chances = np.tile(np.array([[0], [0.2], [1]], "float32"), 2000)
    (y,) = run(engine_of("y = Bernoulli<dtype=7>(x)"), chances)
    for row, chance in zip(y, (0, 0.2, 1), strict=True):
        assert_counts(row, [1 - chance, chance])


def test_dropout_draws_only_in_training_mode():
    inputs = "float[N, M] x, float ratio, bool training"
    engine = engine_of("y, mask = Dropout(x, ratio, training)", inputs, outputs="y mask")
    y, mask = run(engine, X + 3, np.array(0.25, "float32"), np.array(True))
    assert_counts(mask, [0.25, 0.75])
    np.testing.assert_allclose(y, mask * 4.0, rtol=1e-6)
    y, mask = run(engine, X + 3, np.array(0.25, "float32"), np.array(False))
    assert mask.all() and (y == 3).all()
    for ratio in (1, -0.1):
        with pytest.raises(InputError, match="dropout ratio"):
            run(engine, X, np.array(ratio, "float32"), np.array(True))
    for body in ("y = Dropout(x, half)", "y = Dropout(x, half, off)"):
        assert not traits_of(engine_of(body, half=0.5, off=False)).random
