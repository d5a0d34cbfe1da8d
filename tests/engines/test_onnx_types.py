"""Valid ONNX beyond plain tensors is served as tensors, or refused by name."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import jitserve
from jitserve_engines.errors import LoadError, UnsupportedError

HEADER = '<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 1, "own" : 1]>'


def load(tmp_path, model):
    if isinstance(model, str):
        model = onnx.parser.parse_model(model if model[0] == "<" else HEADER + model)
    onnx.save(model, tmp_path / "model.onnx")
    return jitserve.load(tmp_path)


@pytest.mark.parametrize(
    ("key", "attribute", "labels"),
    [
        ("int64", "classlabels_int64s = [7, 3]", [7, 3]),
        ("string", 'classlabels_strings = ["no", "sí"]', ["no", "sí"]),
    ],
)
@pytest.mark.parametrize("shape", [[1, 2], [2]])
def test_maps_are_served_as_their_tensor_with_the_labels(key, attribute, labels, shape, tmp_path):
    layer = load(
        tmp_path,
        f"""g (float{shape} x) => (seq(map({key}, float)) p, float{shape} s)
        {{ n = Neg(x) s = Identity(x) z = ai.onnx.ml.ZipMap<{attribute}>(n) p = Identity(z) }}""",
    )
    jitserve.export(tmp_path, tmp_path / "exported")
    x = np.float32([1, 2]).reshape(shape)
    for each in (layer, jitserve.load(tmp_path / "exported")):
        assert each.attributes == {"class_labels": labels}
        spec = each.function("forward").outputs[0]
        assert spec.name == "p"
        assert spec.accepts_shape(x.shape)
        np.testing.assert_array_equal(each(x), [-x, x])


def test_several_maps_keep_their_labels_apart_even_without_the_standard_opset(tmp_path):
    layer = load(
        tmp_path,
        """<ir_version: 7, opset_import: ["ai.onnx.ml" : 1]>
        g (float[N, 2] x) => (seq(map(int64, float)) a, seq(map(int64, float)) b) {
            s = ai.onnx.ml.Scaler<offset = [0.0], scale = [2.0]>(x)
            a = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2]>(s)
            b = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(x)
        }""",
    )
    assert layer.attributes == {"a.class_labels": [1, 2], "b.class_labels": [3, 4]}
    np.testing.assert_array_equal(layer([[1, 2]]), [[[2, 4]], [[1, 2]]])


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ("map(int64, float)", "a map type"),
        ("seq(map(string, float))", "a map type"),
        ("sparse_tensor(float[2])", "a sparse tensor type"),
        ("seq(float[2])", "Sequence"),
        ("optional(float[2])", "Optional"),
        ("float8e4m3fn[2]", "FLOAT8E4M3FN"),
        ("int4[2]", "INT4"),
        ("float4e2m1[2]", "FLOAT4E2M1"),
        ("complex64[2]", "COMPLEX64"),
    ],
)
def test_what_cannot_be_passed_is_refused_by_name(declared, words, tmp_path):
    with pytest.raises(UnsupportedError, match=f"'x' has .*{words}"):
        load(tmp_path, f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


@pytest.mark.parametrize("as_constant", [False, True])
@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_constants_count_with_their_zeros(indices, as_constant, tmp_path):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 2])
    model = onnx.parser.parse_model(HEADER + "g (float[2] x) => (float[2, 2] y) { y = Add(x, w) }")
    if as_constant:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        model.graph.sparse_initializer.append(sparse)
    assert load(tmp_path, model)([1, 1])[0].tolist() == [[1, 6], [8, 1]]


@pytest.mark.parametrize("dtype", [TensorProto.INT4, TensorProto.FLOAT8E4M3FN])
def test_narrow_weights_and_local_functions_load(dtype, tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 21, "own" : 1]>
        g (float x) => (float[N] y) { y = own.scaled(w, x) }
        <domain: "own", opset_import: ["" : 21]>
        scaled (q, scale) => (r) { r = DequantizeLinear(q, scale) }"""
    )
    weights = [1, -2, 3] * 1501
    model.graph.initializer.append(helper.make_tensor("w", dtype, [len(weights)], weights))
    assert load(tmp_path, model)(2)[0].tolist() == [2 * each for each in weights]


@pytest.mark.parametrize(
    ("header", "op", "words"),
    [
        ('ir_version: 99, opset_import: ["" : 19]', "Relu", "IR version"),
        ('ir_version: 9, opset_import: ["" : 99]', "Relu", "[Oo]pset 99"),
        ('ir_version: 9, opset_import: ["" : 19, "own" : 1]', "own.Magic", "Magic"),
    ],
)
def test_what_is_newer_than_the_back_end_is_refused_by_name(header, op, words, tmp_path):
    with pytest.raises(LoadError, match=words) as refusal:
        load(tmp_path, f"<{header}> g (float[2] x) => (float[2] y) {{ y = {op}(x) }}")
    assert "damaged" not in str(refusal.value)
    assert "malformed" not in str(refusal.value)


def test_a_type_that_does_not_exist_fails_the_load_of_a_graph_with_a_default(tmp_path):
    text = """g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> {
        none = SequenceEmpty<dtype = 100>()  one = SequenceInsert(none, w)
        joined = ConcatFromSequence<axis = 0>(one)  y = Add(x, joined)
    }"""
    with pytest.raises(LoadError, match="malformed"):
        load(tmp_path, text)


def test_text_is_lowered_without_an_installed_locale(tmp_path):
    text = (
        'g (string[N] x) => (string[N] y) { y = StringNormalizer<case_change_action="LOWER">(x) }'
    )
    assert load(tmp_path, text)(["ÉtÉ", "Ω"])[0].tolist() == ["été", "ω"]
