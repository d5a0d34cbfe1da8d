"""ONNX files are layers too, and their external data stays within the model's folder."""

import math

import numpy as np
import onnx
import pytest

from jitserve_engines.errors import LoadError
from jitserve_engines.formats import (
    attributes_from_metadata,
    attributes_to_metadata,
    find_layer,
    read_layer,
)
from jitserve_engines.loading import load
from jitserve_engines.tensors.signature import Attribute

WEIGHT = np.arange(6, dtype="float32").reshape(2, 3)
X = np.ones((1, 2), "float32")


def save(path, location=None, as_constant=False, metadata=None, **place):
    """`y = x @ WEIGHT`. The caller writes the file at `location`."""
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 18]>'
        "g (float[n, 2] x) => (float[n, 3] y) { y = MatMul(x, w) }"
    )
    weight = onnx.numpy_helper.from_array(WEIGHT, "w")
    if location is not None:
        weight.ClearField("raw_data")
        weight.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, **place}.items():
            weight.external_data.add(key=key, value=str(value))
    if as_constant:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weight))
    else:
        model.graph.initializer.append(weight)
    onnx.helper.set_model_props(model, metadata or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())


def assert_multiplies(path):
    np.testing.assert_array_equal(load(path).forward(X)[0], X @ WEIGHT)


def test_further_files_are_functions_that_share_weights_and_metadata(tmp_path):
    save(tmp_path / "net.onnx", metadata={"threshold": "0.5"})
    save(tmp_path / "net.embed.onnx", metadata={"author": "me"})
    layer = read_layer(find_layer(tmp_path))
    assert list(layer.functions) == ["forward", "embed"]
    assert {a.name: a.value for a in layer.attributes} == {"threshold": "0.5", "author": "me"}
    assert layer.parameter_bytes == WEIGHT.nbytes


def test_typed_attributes_survive_as_metadata():
    attributes = (
        Attribute("gain", "Net.gain", "float", 1.4),
        Attribute("limit", "Net.limit", "float", math.inf),
        Attribute("count", "Net.count", "int", 2**62 + 1),
        Attribute("title", "Net.title", "string", "[飞桨"),
        Attribute("means", "Net.means", "floats", []),
        Attribute("strides", "Net.strides", "ints", [1, -2]),
        Attribute("labels", "Net.labels", "strings", ["1", ""]),
    )
    assert attributes_from_metadata(attributes_to_metadata(attributes)) == attributes


@pytest.mark.parametrize("types", ["[", "[]", '{"a": 1}', '{"a": ["ints", "a"]}'])
def test_metadata_that_belies_its_types_is_refused(types):
    with pytest.raises(LoadError, match="metadata"):
        attributes_from_metadata({"a": "1", "jitserve.attribute_types": types})


@pytest.mark.parametrize("as_constant", [False, True])
def test_external_data_is_read_and_counts_as_part_of_the_layer(as_constant, tmp_path):
    save(tmp_path / "net.onnx", "data/w.bin", as_constant, offset=3, length=WEIGHT.nbytes)
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w.bin").write_bytes(b"pad" + WEIGHT.tobytes())
    assert find_layer(tmp_path).paths == (tmp_path / "net.onnx", tmp_path / "data" / "w.bin")
    assert_multiplies(tmp_path)


@pytest.mark.parametrize("as_constant", [False, True])
@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "{}/w.bin", "link"])
def test_external_data_cannot_leave_the_folder(location, as_constant, tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    save(tmp_path / "model" / "net.onnx", location.format(tmp_path), as_constant)
    (tmp_path / "model" / "link").symlink_to(tmp_path / "w.bin")
    with pytest.raises(LoadError, match="outside the model's folder"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    ("folder", "program", "data"),
    [
        pytest.param("volume", "..data/net.onnx", "..data/w.bin", id="Kubernetes"),
        pytest.param("snapshots/1f", "../../blobs/a1", "../../blobs/b2", id="Hugging Face"),
    ],
)
def test_folder_made_of_links_loads(folder, program, data, tmp_path):
    folder = tmp_path / folder
    folder.mkdir(parents=True)
    save((folder / program).resolve(), "w.bin")
    (folder / data).write_bytes(WEIGHT.tobytes())
    (folder / "net.onnx").symlink_to(program)
    (folder / "w.bin").symlink_to(data)
    assert_multiplies(folder)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"offset": 8}, "ends before 'w' does"),
        ({"offset": -1}, "does not fit"),
        ({"length": 2**60}, "does not fit"),
        ({"offset": "far"}, "damaged"),
    ],
)
def test_external_data_in_a_wrong_place_is_refused(place, message, tmp_path):
    save(tmp_path / "net.onnx", "w.bin", **place)
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    with pytest.raises(LoadError, match=message):
        load(tmp_path)


def test_missing_external_data_is_named(tmp_path):
    save(tmp_path / "net.onnx", "w.bin")
    with pytest.raises(LoadError, match=r"w\.bin is missing"):
        load(tmp_path)


@pytest.mark.parametrize("node_domain", ["", "ai.onnx"])
@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (18, 1)])
def test_the_standard_domain_may_be_spelt_out(tmp_path, node_domain, opset, axes):
    """Opset 13 changed Softmax, so the answer shows which one was taken."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["ai.onnx" : {opset}]>'
        "g (float[n, 2, 3] x) => (float[n, 2, 3] y) { y = Softmax<axis = 1>(x) }"
    )
    model.graph.node[0].domain = node_domain
    onnx.save(model, tmp_path / "model.onnx")
    powers = np.exp(WEIGHT[None])
    for outputs in (None, {"forward": ["renamed"]}):  # Renaming adds a node of our own.
        (y,) = load(tmp_path, outputs=outputs).forward(WEIGHT[None])
        np.testing.assert_allclose(y, powers / powers.sum(axes, keepdims=True), rtol=1e-5)
