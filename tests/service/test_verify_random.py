"""`jitserve verify` neither fails a right random function, nor says that its values match."""

import math
import os

import numpy as np
import onnx_ir as ir
import pytest

import jitserve
from jitserve_engines.verification.checking import DRAWS, check, spread
from jitserve_engines.verification.sample_file import Sample, Tolerance, read_samples, write_samples
from tests.engines.passes.graphs import normal, parse
from tests.layers import DIALECTS
from tests.op_cases.store import STORED, read_archive, unpack
from tests.service.test_verify import SAMPLES, require, verify

X = normal(2, 50)
BODY = """
    n = RandomNormalLike<scale=0.1>(x)  noisy = Add(x, n)  steady = Neg(x)
    u = RandomUniform<shape=[1]>()  coin = Less(u, half)
    kept = Greater(n, zero)  found = NonZero(kept)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random")
    model = parse("float[N, M] x", BODY, outputs="noisy steady coin found", half=0.5, zero=0.0)
    ir.save(model, folder / "model.onnx")
    return folder


def sample_of(seed, shift=0.0, sign=-1):
    """As if Paddle had computed it, with a generator of its own."""
    random = np.random.default_rng(seed)

    def answer():
        noise = random.normal(0, 0.1, X.shape).astype("float32")
        return X + noise + shift, X * sign, random.random(1) < 0.5, np.array(np.nonzero(noise > 0))

    answers = [answer() for _ in range(DRAWS)]
    spreads = tuple(spread(each, Tolerance()) for each in zip(*answers, strict=True))
    return Sample("forward", {"x": X}, answers[0], Tolerance(), "numpy", spreads)


def test_a_right_function_passes_whatever_was_drawn(folder):
    layer = jitserve.load(folder)
    for seed in range(50):
        noisy, steady, *others = check(layer, sample_of(seed))
        assert not any(each.problem for each in (noisy, steady, *others))
        assert noisy.is_random and not steady.is_random


def test_a_wrong_function_fails(folder):
    noisy, steady, *_ = check(jitserve.load(folder), sample_of(0, shift=0.2, sign=1))
    assert "among Paddle's draws" in noisy.problem and "values differ" in steady.problem


def test_stored_samples_keep_their_spreads_and_say_what_is_random(folder):
    sample = sample_of(0)
    write_samples(folder / SAMPLES, [sample])
    assert read_samples(folder / SAMPLES)[0].spreads == sample.spreads
    assert sample.spreads[1:] == (0, 1, math.inf)
    assert require(folder) == 1
    status, text = verify(folder)
    assert status == 0 and "3 of 4 outputs are random" in text and "All outputs match" not in text


@pytest.mark.parametrize("dialect", DIALECTS)
def test_real_paddle_shows_which_outputs_are_random(tmp_path, dialect):
    if not (python := os.environ.get(f"{dialect.upper()}_PYTHON")):
        pytest.skip("needs Paddle: `make verify-test`")
    unpack(read_archive(STORED / f"random.{dialect}.tar.xz")["drawn_gaussian"], tmp_path)
    for scale in (0, 1):
        np.savez(tmp_path / f"{scale}.npz", X[:, :3], np.float32(scale))
    files = [f"--input={tmp_path}/{scale}.npz" for scale in (0, 1)]
    status, text = verify(tmp_path, "--python", python, "--store", *files)
    assert status == 0 and "4 of 8 outputs are random" in text and "All other outputs" in text
    assert require(tmp_path) == 2
