"""`shapes` and `outputs` replace what the files declare, in every way of reading a layer."""

import shutil

import numpy as np
import onnx
import pytest

import jitserve
from jitserve_engines.errors import InputError, LoadError
from tests.layers import DIALECTS, LAYERS, assert_matches, cases
from tests.layouts import copy_layer

REPORTS = LAYERS.parent / "reports"
# Every size is declared, and `n` is what an optimiser would fold.
FIXED = """
    <ir_version: 8, opset_import: ["" : 17]>
    g (float[1, 4] x, bool c) => (float[1, 4] y, int64[2] n, float[1, 4] x)
    <float[1, 4] a, float[1, 4] b> {
        a = Relu(x)
        b = If(c) <then_branch = t () => (float[1, 4] p) { p = Neg(a) },
                   else_branch = e () => (float[1, 4] q) { q = Abs(a) }>
        n = Shape(b)
        y = Reshape(b, n)
    }
"""


@pytest.fixture
def fixed(tmp_path):
    (tmp_path / "fixed").mkdir()
    onnx.save(onnx.parser.parse_model(FIXED), tmp_path / "fixed" / "model.onnx")
    return tmp_path / "fixed"


@pytest.fixture(params=DIALECTS)
def narrow(request, tmp_path):
    """A layer that declares a width of 100, without its settings."""
    folder = shutil.copytree(REPORTS / request.param / "declared_width", tmp_path / "model" / "1")
    (folder / "jitserve.toml").unlink()
    return folder


def assert_passes_cases(layer, folder):
    for _, inputs, expected in cases(folder):
        assert_matches(layer(*inputs), expected)


def names(layer, function="forward"):
    return [spec.name for spec in layer.function(function).outputs]


def test_sizes_are_freed_by_an_argument_and_are_part_of_the_cache_key(narrow):
    with pytest.raises(InputError, match="`shapes`"):
        assert_passes_cases(jitserve.load(narrow), narrow)
    assert_passes_cases(jitserve.load(narrow, shapes={"x": [None, 3, 4, -1]}), narrow)
    layer = jitserve.load(narrow, shapes={"forward": {"x": (2, 3, 4, 320)}})
    assert layer.function("forward").outputs[0].shape == (2, 80, 5)


def test_every_reader_follows_the_settings_of_the_model(narrow, tmp_path):
    (narrow.parent / "jitserve.toml").write_text(
        '[functions.forward]\nshapes = { x = [-1, 3, 4, -1] }\noutputs = ["logit"]'
    )
    jitserve.export(narrow.parent, tmp_path / "exported")
    for path in (narrow.parent, narrow, narrow / "model", tmp_path / "exported"):
        layer = jitserve.load(path)
        assert names(layer) == ["logit"]
        assert_passes_cases(layer, narrow)
    wide = np.zeros((1, 3, 4, 8), "f4")
    assert jitserve.summarize(narrow, inputs=[wide]).measured_on[0].shape == wide.shape
    assert names(jitserve.load(narrow, outputs=["score"])) == ["score"]


def test_settings_for_another_layer_in_the_folder_do_not_apply(fixed):
    shutil.copy(fixed / "model.onnx", fixed / "other.onnx")
    (fixed / "jitserve.toml").write_text(
        'prefix = "other"\nfunctions.forward.outputs = ["a", "b", "c"]'
    )
    assert names(jitserve.load(fixed)) == ["a", "b", "c"]
    assert names(jitserve.load(fixed / "model.onnx")) == ["y", "n", "x"]
    assert names(jitserve.load(fixed, prefix="model")) == ["y", "n", "x"]


def test_sizes_that_an_onnx_file_derived_are_forgotten(fixed):
    function = jitserve.load(fixed, shapes={"x": [-1, -1]}).function("forward")
    assert [spec.shape for spec in function.outputs] == [(-1, -1), (2,), (-1, -1)]
    x = np.arange(6, dtype="f4").reshape(3, 2)
    assert_matches(function(x, True), [-x, np.array([3, 2]), x])


@pytest.mark.parametrize("wanted", [["p", "a", "out"], ["n", "y", "x"], ["c", "x", "y"]])
def test_onnx_outputs_take_any_names_and_keep_them_when_exported(wanted, fixed, tmp_path):
    layer = jitserve.load(fixed, outputs=wanted)
    jitserve.export(layer, tmp_path / "exported")
    x = np.float32([[1, 2, 3, -4]])
    for each in (layer, jitserve.load(tmp_path / "exported")):
        assert names(each) == wanted
        assert_matches(each(x=x, c=False), [np.maximum(x, 0), np.array([1, 4]), x])


def test_each_function_has_its_own_settings():
    layer = jitserve.load(LAYERS / "paddle3" / "multi_combined", outputs={"infer": ["answer"]})
    assert names(layer, "infer") == ["answer"] != names(layer)


@pytest.mark.parametrize("kind", ["paddle", "onnx"])
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"shapes": {"image": [1]}}, "names the input 'image', but the inputs .* are: x"),
        ({"shapes": {"x": [-1]}}, "the 1 sizes .* its rank is"),
        ({"shapes": {"x": [-2, 1]}}, "expected a list of sizes"),
        ({"shapes": {"x": [1.5, True]}}, "expected a list of sizes"),
        ({"shapes": [1, 2]}, "by the name of each input"),
        ({"shapes": {"embed": {"x": [1]}}}, "function 'embed', but the saved functions are"),
        ({"outputs": ["a", "b"]}, "has 2 names, but function 'forward' has"),
        ({"outputs": ["a", "a", "b"]}, "'a' twice"),
        ({"outputs": [""]}, "expected a list of names"),
        ({"skip_forward": "yes"}, "expected true or false"),
    ],
)
def test_settings_that_do_not_fit_fail_the_load(settings, cause, kind, fixed):
    with pytest.raises(LoadError, match=cause):
        jitserve.load(fixed if kind == "onnx" else REPORTS / "paddle3/declared_width", **settings)


@pytest.mark.parametrize("name", ["paddle2/mlp", "paddle3/mlp"])
def test_leftovers_of_paddle_inference_are_passed_over(name, tmp_path):
    folder = copy_layer(name, tmp_path)
    (folder / "_opt_cache").mkdir()
    for file in ("_optimized.pdmodel", "_optimized.json", "_optimized.pdiparams"):
        (folder / file).write_text('{"base_code": "of no use"}')
    for file in ("trt_serialized_123", "shape_range_info.pbtxt"):
        (folder / "_opt_cache" / file).write_text("of no use")
    assert_passes_cases(jitserve.load(folder), folder)
