"""`jitserve optimize`."""

import re

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from jitserve_engines.tools.deviation import deviations
from jitserve_engines.verification import sample_file
from tests.layers import LAYERS, cases
from tests.onnx_models import adder, save

RANDOM = np.random.default_rng(0)
WEIGHTS = [RANDOM.normal(0, 0.1, (64, 64)).astype("float32") for _ in range(3)]
X = RANDOM.normal(size=(64, 64)).astype("float32")


def optimize(source, out, precision, *more):
    arguments = ["optimize", source, out, "--precision", precision, *more]
    return CliRunner().invoke(app, list(map(str, arguments)))


def relative(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.fixture
def mlp(tmp_path):
    def build(g):
        x = g.input("x", "float32", [-1, 64])
        g.output("y", g.op("Relu", x @ WEIGHTS[0]) @ WEIGHTS[1])

    np.savez(tmp_path / "x.npz", x=X)
    return save(tmp_path / "mlp/model.onnx", build)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize(
    "name", ["paddle2/unet", "paddle3/transformer", "paddle3/multi_combined", "paddle2/two_tower"]
)
def test_the_result_keeps_its_signature_and_batching_on_both_back_ends(name, precision, tmp_path):
    samples = []
    for number, (function, inputs, _) in enumerate(cases(LAYERS / name)):
        np.savez(tmp_path / f"{number}.npz", *inputs)
        samples += ["--samples", f"{function}={tmp_path}/{number}.npz"]
    result = optimize(LAYERS / name, tmp_path / "out", precision, *samples, "--tolerance", 0.1)
    assert result.exit_code == 0, result.exception
    original = jitserve.load(LAYERS / name)
    for device in ("cpu", "openvino"):
        layer = jitserve.load(tmp_path / "out", device)
        assert layer.saved_attributes == original.saved_attributes
        for function, inputs, expected in cases(LAYERS / name):
            new, old = layer.function(function), original.function(function)
            assert (new.inputs, new.outputs) == (old.inputs, old.outputs)
            assert new.traits.mixes_rows == old.traits.mixes_rows
            assert (old.traits.precision, new.traits.precision) == ("fp32", precision)
            assert max(map(relative, new(*inputs), expected)) < 0.15


@pytest.mark.parametrize(("precision", "share"), [("fp32", 1.1), ("fp16", 0.6), ("int8", 0.4)])
def test_it_reports_the_true_error_and_the_result_is_smaller(precision, share, mlp, tmp_path):
    out = tmp_path / "out"
    result = optimize(mlp, out, precision, "--samples", tmp_path / "x.npz", "--tolerance", 0.05)
    assert re.search(r"32.0 KiB -> .* ms -> .* ms \(\d+\.\d+x\)", result.output)
    reported = float(re.search(r"forward +y +(\S+)", result.output)[1])
    actual = relative(jitserve.load(out)(X)[0], jitserve.load(mlp)(X)[0])
    assert reported == pytest.approx(actual, rel=0.01)
    assert (out / "model.onnx").stat().st_size < share * (mlp / "model.onnx").stat().st_size


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_nothing_is_written_beyond_the_tolerance(precision, mlp, tmp_path):
    out = tmp_path / "out"
    result = optimize(mlp, out, precision, "--samples", tmp_path / "x.npz", "--tolerance", 1e-6)
    assert isinstance(result.exception, jitserve.ToleranceError)
    assert "relative error" in result.output and not out.exists()


def test_an_op_that_int8_would_ruin_stays_in_fp32(tmp_path):
    outlier = np.ones(64, "float32")
    outlier[0] = 1e4  # Takes up the whole range of the second product's input.

    def build(g):
        hidden = g.op("Tanh", g.input("x", "float32", [-1, 64]) @ WEIGHTS[0])
        hidden = g.op("Abs", hidden * outlier) @ (WEIGHTS[1] / outlier[:, None])
        g.output("y", g.op("Tanh", hidden) @ WEIGHTS[2])

    source, out = save(tmp_path / "in/model.onnx", build), tmp_path / "out"
    np.save(tmp_path / "x.npy", X)
    result = optimize(source, out, "int8", "--samples", tmp_path / "x.npy", "--tolerance", 0.05)
    assert "2 of 3 ops in int8" in result.output
    assert relative(jitserve.load(out)(X)[0], jitserve.load(source)(X)[0]) < 0.05


def test_fp16_leaves_sizes_and_masks_exact_on_inputs_unlike_the_samples(tmp_path):
    def build(g):
        x = g.input("x", "float32", [-1, 64])
        g.output("rows", g.cast(g.cast(g.size(x, 0), "float32") * 2, "int64"))
        g.output("masked", x @ WEIGHTS[0] + np.float32(-1e9))

    assert not optimize(save(tmp_path / "in/m.onnx", build), tmp_path / "out", "fp16").exit_code
    rows, masked = jitserve.load(tmp_path / "out")(np.zeros((4099, 64)))
    assert rows == 8198 and (masked == -1e9).all()


@pytest.mark.slow
def test_stored_samples_calibrate_and_the_result_is_served(mlp, serve, tmp_path):
    out = tmp_path / "out"
    assert "--samples" in str(optimize(mlp, out, "int8").exception)
    expected = jitserve.load(mlp)(X)
    sample = sample_file.Sample("forward", {"x": X}, expected, sample_file.Tolerance(), "test")
    sample_file.write_samples(mlp / "model.samples.npz", [sample])
    assert not optimize(mlp, out, "int8", "--tolerance", 0.05).exit_code
    server = serve(out)
    assert relative(server.call("out", "forward", X)[0], expected[0]) < 0.05
    described = server.get("/v1/models/out").json()["functions"]["forward"]
    assert described["batching"]["enabled"] and described["precision"] == "int8"
    assert re.search(r"forward .* int8", CliRunner().invoke(app, ["inspect", str(out)]).output)


def test_what_cannot_be_converted_is_refused_with_the_reason(mlp, tmp_path):
    out = tmp_path / "out"
    np.savez(tmp_path / "narrow.npz", x=X[:, :3])
    optimize(mlp, tmp_path / "half", "fp16")
    for result, reason in [
        (optimize(mlp, out, "int4"), "no precision 'int4'"),
        (optimize(mlp, out, "fp16", "--tolerance", "nan"), "tolerance"),
        (optimize(mlp, out, "int8", "--samples", tmp_path / "narrow.npz"), "narrow.npz"),
        (optimize(mlp, out, "int8", "--samples", mlp), "has no samples"),
        (optimize(tmp_path / "half", out, "fp16"), "is in fp16"),
        (optimize(adder(tmp_path / "adder", 1), out, "fp16"), "no function would be in fp16"),
    ]:
        assert isinstance(result.exception, jitserve.InputError) and reason in str(result.exception)
    assert not out.exists()


@pytest.mark.parametrize(
    ("expected", "got", "error"),
    [
        ([3.0, 4.0], [3.0, 4.5], 0.1),
        ([1, 2, 3, 4], [1, 2, 3, 400], 0.25),
        ([np.nan, 1.0], [np.nan, 1.0], 0),
        ([1.0, 1.0], [np.nan, 1.0], np.inf),
        ([1.0], [1.0, 1.0], np.inf),
        ([0.0], [0.1], np.inf),
    ],
)
def test_no_kind_of_difference_escapes_the_error_measure(expected, got, error):
    (found,) = deviations([[np.array(expected)]], [[np.array(got)]])
    assert found.relative == pytest.approx(error)


def convolutions(g):
    """Dense, depthwise and pointwise ones, with what lies between them in mobile networks."""
    random = np.random.default_rng(0)

    def conv(x, *shape, **attributes):
        weight = random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("float32")
        return g.op("Conv", x, weight, random.normal(0, 0.1, shape[0]).astype("f"), **attributes)

    x = g.op("Relu", conv(g.input("x", "float32", [-1, 32, -1, -1]), 96, 32, 3, 3, strides=[2, 1]))
    wide = g.op("HardSwish", conv(conv(x, 96, 1, 3, 3, group=96, pads=[1] * 4), 192, 96, 1, 1))
    norm = g.op("BatchNormalization", wide, *random.uniform(0.5, 1.5, (4, 192)).astype("f"))
    gated = norm * g.op("Sigmoid", g.op("GlobalAveragePool", norm))
    shift = random.normal(size=(96, 1, 1)).astype("f")
    g.output("y", g.op("Tanh", conv(gated, 96, 192, 1, 1) + x) - shift)


def test_convolutions_get_integer_kernels_and_weights_that_cannot_saturate(tmp_path):
    source, out = save(tmp_path / "in/model.onnx", convolutions), tmp_path / "out"
    np.save(tmp_path / "x.npy", RANDOM.normal(size=(4, 32, 16, 16)).astype("float32"))
    result = optimize(source, out, "int8", "--samples", tmp_path / "x.npy", "--tolerance", 0.05)
    assert "3 of 3 ops in int8" in result.output, result.exception
    function, x = jitserve.load(out).function("forward"), RANDOM.normal(size=(3, 32, 11, 7))
    assert relative(function(x)[0], jitserve.load(source)(x)[0]) < 0.05
    assert function.traits.mixes_rows is None
    compiled = function.engine.compiled
    run = onnx.load_from_string(bytes(compiled.store.read(compiled.optimised)))
    kernels = [node.op_type for node in run.graph.node]
    assert (kernels.count("QLinearConv"), kernels.count("MatMulIntegerToFloat")) == (1, 2)
    stored = map(onnx.numpy_helper.to_array, onnx.load(out / "model.onnx").graph.initializer)
    assert max(np.abs(each.astype(int)).max() for each in stored if each.dtype == "int8") == 64


def test_a_loud_channel_does_not_drown_the_others(tmp_path):
    loudness = np.where(np.arange(64) == 3, 100, 1).astype("float32")

    def build(g):
        g.output("y", g.input("x", "float32", [-1, 64]) @ (WEIGHTS[0] / loudness[:, None]))

    source, out = save(tmp_path / "in/model.onnx", build), tmp_path / "out"
    np.save(tmp_path / "x.npy", X * loudness)
    assert not optimize(source, out, "int8", "--samples", tmp_path / "x.npy").exit_code
    new = RANDOM.normal(size=(64, 64)) * loudness
    assert relative(jitserve.load(out)(new)[0], jitserve.load(source)(new)[0]) < 0.05
