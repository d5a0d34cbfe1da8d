"""An ONNX input with a default may be given, and costs nothing when it is not."""

import numpy as np
import onnx
import pytest

import jitserve
from jitserve_engines.errors import InputError
from jitserve_engines.tools.inspection import inspect_layer

AFFINE = """
    g (float[2, 2] w, float[N, 2] x, float[2] b) => (float[N, 2] y)
    <float[2, 2] w = {1, 0, 0, 2}, float[2] b = {10, 20}>
    { m = MatMul(x, w) y = Add(m, b) }
"""
X = [[1, 2], [3, 4]]
SWAP = [[0, 1], [1, 0]]


def save(folder, text, ir_version=8):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : 13]> {text}')
    onnx.save(model, folder / "model.onnx")
    return folder


def assert_affine(function):
    assert [(s.name, s.optional) for s in function.inputs] == [
        ("x", False),
        ("w", True),
        ("b", True),
    ]
    assert function(X)[0].tolist() == [[11, 24], [13, 28]]
    assert function(X, SWAP)[0].tolist() == [[12, 21], [14, 23]]
    assert function(X, b=[0, 0])[0].tolist() == [[1, 4], [3, 8]]
    assert function(X, SWAP, [1, 1])[0].tolist() == [[3, 2], [5, 4]]
    assert function.run(samples=X)[0].tolist() == [[11, 24], [13, 28]]


def test_defaults_can_be_replaced_in_every_copy_of_a_function(tmp_path):
    layer = jitserve.load(save(tmp_path, AFFINE))
    assert layer.function("forward").traits.mixes_rows is None
    assert inspect_layer(tmp_path).functions[0].inputs == layer.function("forward").inputs
    jitserve.export(tmp_path, tmp_path / "a")
    jitserve.export(layer, tmp_path / "b")
    others = map(jitserve.load, (tmp_path, tmp_path / "a", tmp_path / "b"))
    for each in (layer, layer.clone(), layer.to("cpu"), *others):
        assert_affine(each.function("forward"))
    assert_affine(jitserve.split(layer.function("forward"), "cpu"))


def test_a_given_value_is_checked_like_any_input(tmp_path):
    layer = jitserve.load(save(tmp_path, AFFINE))
    with pytest.raises(InputError, match=r"'b' has shape \[3\]"):
        layer(X, b=[1, 2, 3])
    with pytest.raises(InputError, match=r"missing input 'x'.* b: float32\[2\] = \.\.\."):
        layer(b=[1, 2])


def test_nodes_may_come_in_any_order(tmp_path):
    unsorted = AFFINE.replace("m = MatMul(x, w) y = Add(m, b)", "y = Add(m, b) m = MatMul(x, w)")
    assert_affine(jitserve.load(save(tmp_path, unsorted), shapes={"x": [2, 2]}).function("forward"))


def test_a_default_that_decides_sizes_is_not_folded(tmp_path):
    text = """g (float[6] x, int64[2] to) => (float[2, 3] y, int64[2] n)
        <int64[2] to = {2, 3}, float[2, 3] r> { r = Reshape(x, to) y = Relu(r) n = Shape(r) }"""
    layer = jitserve.load(save(tmp_path, text))
    for given, sizes in (([], [2, 3]), ([[6, 1]], [6, 1])):
        y, n = layer(np.ones(6), *given)
        assert list(y.shape) == n.tolist() == sizes


def test_defaults_may_be_strings_and_the_only_inputs(tmp_path):
    text = 'g (string[N] s) => (string[N] y) <string[1] s = {"none"}> { y = Identity(s) }'
    layer = jitserve.load(save(tmp_path, text))
    assert [layer()[0].tolist(), layer(["a", "b"])[0].tolist()] == [["none"], ["a", "b"]]


def test_a_few_large_weights_are_no_inputs_either(tmp_path):
    model = onnx.load(save(tmp_path, AFFINE) / "model.onnx")
    for tensor in model.graph.initializer:
        shape = [2, 1 << 19] if tensor.name == "w" else [1 << 19]
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.ones(shape, "f4"), tensor.name))
    for value in (model.graph.input[0], model.graph.input[2], model.graph.output[0]):
        value.type.tensor_type.shape.dim[-1].dim_value = 1 << 19
    onnx.save(model, tmp_path / "model.onnx")
    assert [spec.name for spec in jitserve.load(tmp_path).function("forward").inputs] == ["x"]


@pytest.mark.parametrize(("ir_version", "count"), [(3, 2), (6, 20)])
def test_the_weights_that_old_exporters_list_are_no_inputs_unless_named(
    ir_version, count, tmp_path
):
    weights = [f"float[1] w{n}" for n in range(count)]
    text = (
        f"g (float[N] x0, {', '.join(weights)}) => (float[N] x{count})"
        f"<{', '.join(f'{each} = {{1}}' for each in weights)}>"
        f"{{ {' '.join(f'x{n + 1} = Add(x{n}, w{n})' for n in range(count))} }}"
    )
    function = jitserve.load(save(tmp_path, text, ir_version)).function("forward")
    assert [spec.name for spec in function.inputs] == ["x0"]
    assert (function([0])[0].tolist(), function.traits.mixes_rows) == ([count], None)
    assert jitserve.load(tmp_path, shapes={"w1": [1]})([0], w1=[5])[0].tolist() == [count + 4]


def test_an_input_named_seed_keeps_its_name(tmp_path):
    layer = jitserve.load(save(tmp_path, "g (float[N] seed) => (float[N] y) { y = Neg(seed) }"))
    assert layer(seed=[1])[0].tolist() == [-1]
    assert layer.function("forward").run({"seed": [2]}, seed=7)[0].tolist() == [-2]
    with pytest.raises(InputError, match="'seed' is -1"):
        layer.function("forward").run([[2]], seed=-1)
