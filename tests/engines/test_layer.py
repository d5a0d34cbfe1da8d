"""The Python API."""

import shutil

import numpy as np
import onnx
import pytest

from jitserve_engines.backends.numeric_checks import confirm_rows
from jitserve_engines.errors import InputError, LoadError, NotFoundError, UnsupportedError
from jitserve_engines.loading import load
from jitserve_engines.runtime.trial_runs import warm
from jitserve_engines.tensors.signature import Traits
from jitserve_engines.tools.inspection import inspect_layer
from tests.engines.lowered import function_models
from tests.engines.runtime.graphs import LINEAR, engine_for, proto, random, save
from tests.layers import DIALECTS, LAYERS, assert_matches, cases, manifest

SUBTRACT = "(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }"


@pytest.fixture
def layer(tmp_path):
    save(tmp_path / "m.add.onnx", SUBTRACT.replace("Sub", "Add").replace("y", "total"))
    save(tmp_path / "m.onnx", SUBTRACT)
    return load(tmp_path)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_layer_has_its_functions_and_attributes(dialect):
    folder = LAYERS / dialect / "multi_combined"
    layer = load(folder)
    assert layer.function_names == list(layer.engines) == ["forward", "infer"]
    assert layer.attributes == manifest(folder)["attributes"]
    for saved in layer.saved_attributes:
        assert layer.attribute(saved.name) == layer.attribute(saved.full_name) == saved.value
    for function, inputs, expected in cases(folder):
        assert_matches(layer.clone().to("cpu").function(function)(*inputs), expected)
    with pytest.raises(NotFoundError, match=r"no function 'train'\. It has: forward, infer"):
        layer.function("train")
    with pytest.raises(NotFoundError, match=r"no attribute 'colour'.*threshold"):
        layer.attribute("colour")


def test_inputs_come_by_position_or_name(layer):
    for outputs in (layer.forward([3], [1]), layer.forward([3], b=[1]), layer(b=[1], a=[3])):
        assert_matches(outputs, [np.float32([2])])


@pytest.mark.parametrize(
    ("positional", "named", "problem"),
    [
        (3, "", "got 3 inputs"),
        (1, "", "missing input 'b'"),
        (1, "a", "'a' twice"),
        (2, "c", "no input 'c'"),
    ],
)
def test_a_wrong_call_shows_the_signature(layer, positional, named, problem):
    with pytest.raises(InputError, match=rf"{problem}\. It takes \(a: float32\[-1\], b: "):
        layer.forward(*[[1]] * positional, **dict.fromkeys(named, (1,)))


def test_set_engine_changes_one_layer_and_keeps_its_names(layer):
    clone, forward = layer.clone(), layer.function("forward")
    layer.set_engine("forward", layer.engines["add"])
    assert forward([3], [1])[0] == layer.to("cpu:0").forward([3], [1])[0] == 4
    assert forward.outputs[0].name == "y"
    assert clone.forward([3], [1])[0] == 2


def test_set_engine_refuses_what_does_not_fit(layer):
    with pytest.raises(InputError, match=r"the engine has inputs \(x: float32\[-1, 64\]\)"):
        layer.set_engine("forward", engine_for(LINEAR, w=random(64, 64)))
    with pytest.raises(InputError, match="expected an engine"):
        layer.set_engine("forward", "cpu")
    with pytest.raises(NotFoundError):
        layer.set_engine("forwards", layer.engines["add"])


def test_a_folder_of_versions_loads_its_highest(tmp_path):
    for version in ("9", "10", "."):
        text = "() => (int64 y) { y = Identity(w) }"
        save(tmp_path / version / "m.onnx", text, w=np.array(len(version)))
    assert load(tmp_path).forward()[0] == 2


def test_one_unsupported_function_fails_the_layer_unless_excluded(tmp_path):
    save(tmp_path / "m.onnx", SUBTRACT)
    save(tmp_path / "m.odd.onnx", "(float[n] x) => (float[n] y) { y = Imagined(x) }")
    with pytest.raises(LoadError, match=r"'odd'.*Imagined"):
        load(tmp_path)
    assert load(tmp_path, exclude=["odd"]).function_names == ["forward"]
    good, odd = inspect_layer(tmp_path).functions
    assert not good.unsupported
    assert "Imagined" in odd.unsupported[0]


def test_what_is_not_a_tensor_is_refused_by_name(tmp_path):
    text = "(float[n] x) => (seq(float[n]) parts) { parts = SequenceConstruct(x) }"
    with pytest.raises(UnsupportedError, match="'parts' has type"):
        load(save(tmp_path / "m.onnx", text))


def test_old_onnx_weights_that_are_listed_as_inputs_are_not_inputs(tmp_path):
    text = LINEAR.replace(" x)", " x, float[64, 64] w)")
    model, x = proto(text, opset=8, w=random(64, 64)), random(2, 64)
    model.ir_version = 3
    onnx.save(model, tmp_path / "m.onnx")
    assert_matches(load(tmp_path).forward(x), [x @ random(64, 64)])


def test_inspection_describes_a_layer_that_cannot_load():
    report = inspect_layer(LAYERS / "paddle3/rare_linalg")
    (function,) = report.functions
    assert not report.loadable
    assert "cholesky" in " ".join(function.unsupported)
    assert function.inputs[0].dtype == np.float32


def test_functions_are_available_as_onnx_models(tmp_path):
    shutil.copytree(LAYERS / "paddle2/multi_separate", tmp_path / "layer")
    models = function_models(tmp_path / "layer", rewritten=False)
    assert [len(model.graph.inputs) for model in models.values()] == [1, 1]


@pytest.mark.parametrize(("axis", "stands"), [(0, False), (1, True)])
def test_a_probe_withdraws_a_wrong_proof_of_independent_rows(axis, stands):
    engine = engine_for(f"(float[n, m] x) => (float[n, m] y) {{ y = Softmax<axis = {axis}>(x) }}")
    assert (confirm_rows(engine, Traits(mixes_rows=None)).mixes_rows is None) == stands


def test_invented_inputs_try_other_sizes_and_may_all_fail():
    text = "(float[n, m] x) => (float[n, 2] y) { y = MatMul(x, w) }"
    assert warm(engine_for(text, w=random(48, 2)), 10)[0].shape == (1, 48)
    picky = engine_for(text, w=random(17, 2))
    assert warm(picky, 10) is None
    assert confirm_rows(picky, Traits(mixes_rows=None)).mixes_rows is None
