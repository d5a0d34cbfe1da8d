"""Exported layers are standard ONNX, and load back as the same layer."""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from jitserve_engines.tools import exporting, onnx_writing
from jitserve_engines.verification import sample_file
from tests.layers import DIALECTS, LAYERS, LOADABLE, assert_matches, cases
from tests.onnx_models import adder, lookup, save

MULTI = LAYERS / "paddle3/multi_combined"
STORED = Path(__file__).parents[2] / "data" / "exported"
# Each layer in one dialect, by turns.
SOME = [name for n, name in enumerate(sorted(LOADABLE, key=lambda s: s[8:])) if n % 4 in (0, 3)]


def described(layer):
    functions = map(layer.function, layer.function_names)
    return [(f.name, f.inputs, f.outputs, f.traits) for f in functions], layer.saved_attributes


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def two_functions(folder, weight):
    for file, sign in (("model.onnx", 1.0), ("model.negated.onnx", -1.0)):
        save(
            folder / file,
            lambda g, sign=sign: g.output("y", g.input("x", "float32", [-1, 64]) @ weight * sign),
        )
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", SOME)
def test_an_export_is_standard_onnx_and_loads_back_as_the_same_layer(name, tmp_path):
    jitserve.export(LAYERS / name, tmp_path / "out")
    layer = jitserve.load(tmp_path / "out")
    assert described(layer) == described(jitserve.load(LAYERS / name))
    for function, inputs, expected in cases(LAYERS / name):
        assert_matches(layer.function(function)(*inputs), expected)
        file = tmp_path / "out" / onnx_writing.file_name("model", function)
        onnx.checker.check_model(file, full_check=True)
        session = onnxruntime.InferenceSession(file)
        feed = {spec.name: x for spec, x in zip(session.get_inputs(), inputs, strict=True)}
        assert_matches(session.run(None, feed), expected)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_layer_without_forward_keeps_its_only_function_and_its_attributes(dialect, tmp_path):
    source = LAYERS / dialect / "multi_combined"
    arguments = ["export", str(source), str(tmp_path), "--exclude", "forward"]
    assert "model.infer.onnx" in CliRunner().invoke(app, arguments).output
    layer = jitserve.load(tmp_path)
    assert layer.function_names == ["infer"] and layer.attributes
    assert described(layer) == described(jitserve.load(source, exclude="forward"))


def test_an_export_of_the_first_release_still_loads():
    layer = jitserve.load(STORED)
    assert layer.function_names == ["lookup", "squeezed"]
    assert [(a.full_name, a.type, a.value) for a in layer.saved_attributes] == [
        ("Net.threshold", "float", 0.625),
        ("Net.sizes", "ints", [2, 3]),
        ("Net.label", "string", "7"),
    ]
    table = np.arange(256, dtype="float32").reshape(64, 4)
    rows, same = layer.function("lookup")(ids=[63, 1])
    assert_matches([rows, same], [table[[63, 1]], np.array([63, 1])])
    assert [spec.name for spec in layer.function("lookup").outputs] == ["rows", "ids"]
    with pytest.raises(jitserve.InputError, match="ids must be below 64"):
        layer.function("lookup")([64])
    squeezed = layer.function("squeezed")
    assert squeezed.outputs[0].shape is None
    assert_matches(squeezed([2]) + squeezed([2, 3]), [table[2], table[2:4]])


def test_shared_weights_are_written_once(tmp_path):
    weight = np.random.default_rng(0).normal(size=(64, 256)).astype("float32")
    written = jitserve.export(two_functions(tmp_path / "in", weight), tmp_path / "out")
    assert sum(path.stat().st_size for path in written) < 1.1 * weight.nbytes
    x = np.ones((1, 64), "float32")
    assert_matches(jitserve.load(tmp_path / "out").function("negated")(x), [-x @ weight])


def test_weights_too_large_for_a_protobuf_message_get_their_own_file(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_writing, "LARGEST_INLINE_BYTES", 100)
    source = LAYERS / "paddle2/transformer"
    weights, graph = jitserve.export(source, tmp_path / "big.onnx")
    assert weights.suffix == ".weights"
    onnx.checker.check_model(graph)
    for _, inputs, expected in cases(source):
        assert_matches(jitserve.load(graph)(*inputs), expected)


def test_an_earlier_export_is_replaced_only_on_request_and_other_files_stay(tmp_path):
    out = tmp_path / "out"
    jitserve.export(two_functions(tmp_path / "in", np.ones((64, 64), "float32")), out)
    (out / "jitserve.toml").write_text("")
    before = contents(out)
    with pytest.raises(jitserve.InputError, match="--overwrite"):
        jitserve.export(MULTI, out)
    assert contents(out) == before
    jitserve.export(adder(tmp_path / "adder", 1), out, overwrite=True)
    assert sorted(contents(out)) == ["jitserve.toml", "model.onnx"]


@pytest.mark.parametrize(
    ("theirs", "out"), [("m.onnx", "."), ("m.onnx", "m.small.onnx"), ("m.small.onnx", "m.onnx")]
)
def test_an_export_never_mingles_with_another_model(theirs, out, tmp_path):
    before = contents(adder(tmp_path, 1, theirs))
    with pytest.raises(jitserve.InputError, match="another model"):
        jitserve.export(MULTI, tmp_path / out, overwrite=True)
    assert contents(tmp_path) == before


def test_a_failed_export_leaves_nothing_behind(tmp_path, monkeypatch):
    def full_disk(*arguments):
        onnx_writing.write_models(*arguments)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(exporting, "write_models", full_disk)
    with pytest.raises(jitserve.InputError, match="No space left"):
        jitserve.export(MULTI, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_stored_samples_go_with_the_export(tmp_path):
    source = adder(tmp_path / "in", 1)
    x = np.zeros((1, 1), "float32")
    sample = sample_file.Sample("forward", {"x": x}, [x + 1], sample_file.Tolerance(), "test")
    sample_file.write_samples(source / "model.samples.npz", [sample])
    jitserve.export(source, tmp_path / "out")
    assert sample_file.read_samples(tmp_path / "out/model.samples.npz") == [sample]


def test_a_loaded_layer_can_be_saved_again_and_again_without_its_files(tmp_path):
    def build(g):
        a, b = g.input("a", "int64", [-1]), g.input("b", "int64", [-1])
        g.output("quotient", a / b)
        g.output("twice", g.input("h", ml_dtypes.bfloat16, [-1]) * 2)

    first = layer = jitserve.load(save(tmp_path / "0/model.onnx", build))
    shutil.rmtree(tmp_path / "0")
    for folder in (tmp_path / "1", tmp_path / "2"):
        jitserve.export(layer, folder)
        layer = jitserve.load(folder)
    assert described(layer) == described(first)
    quotient, twice = layer([7], [-1], [1.5])
    assert (quotient.tolist(), twice.tolist()) == ([-7], [3])


def test_an_engine_without_a_graph_cannot_be_saved(tmp_path):
    layer = jitserve.load(lookup(tmp_path / "in"))
    layer.set_engine("forward", jitserve.split(layer.function("forward"), "cpu").engine)
    with pytest.raises(jitserve.InputError, match="no graph to save"):
        jitserve.export(layer, tmp_path / "out")
