"""The tools that compare or rerun a function allow for one that draws."""

import numpy as np
import onnx
import onnxruntime
import pytest

import jitserve
from tests.distributions import assert_follows, normal_cdf
from tests.engines.tools.test_optimize import WEIGHTS, X, optimize, relative
from tests.engines.tools.test_profile import profile
from tests.layers import DIALECTS
from tests.onnx_models import save
from tests.op_cases.store import STORED, read_archive, unpack


@pytest.fixture
def noisy(tmp_path):
    def build(g):
        x = g.input("x", "float32", [-1, 64])
        g.output("y", (x @ WEIGHTS[0] + g.op("RandomNormalLike", x)) @ WEIGHTS[1])

    return save(tmp_path / "noisy/model.onnx", build)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.slow
def test_an_export_draws_alike_here_and_needs_no_key_elsewhere(dialect, tmp_path):
    (folder := tmp_path / "saved").mkdir()
    unpack(read_archive(STORED / f"random.{dialect}.tar.xz")["drawn_gaussian"], folder)
    (path,) = jitserve.export(folder, tmp_path / "out")
    inputs = {"x0": np.zeros((1000, 3), "float32"), "x1": np.ones((), "float32")}
    before, after = (jitserve.load(each).function("forward") for each in (folder, path))
    np.testing.assert_array_equal(before.run(inputs, seed=3), after.run(inputs, seed=3))
    onnx.checker.check_model(path, full_check=True)
    onnxruntime.set_seed(0)
    first, second, *_ = onnxruntime.InferenceSession(path).run(None, inputs)
    assert_follows(first, normal_cdf(0, 1))
    assert (first != second).any()


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.slow
def test_optimize_measures_rounding_and_not_noise(noisy, precision, tmp_path):
    np.savez(tmp_path / "x.npz", x=X)
    options = ("--samples", tmp_path / "x.npz", "--tolerance", 0.05)
    assert optimize(noisy, tmp_path / "out", precision, *options).exit_code == 0
    new, old = (jitserve.load(each).function("forward") for each in (tmp_path / "out", noisy))
    assert new.traits.precision == precision and new.traits.random
    assert relative(new(X, seed=1)[0], old(X, seed=1)[0]) < 0.05


def test_it_can_be_profiled(noisy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = profile(noisy, "--runs", 2)
    assert result.exit_code == 0 and "MatMul" in result.output
