"""What guards answer, what they say, and that they are left out where they are needless."""

import itertools

import numpy as np
import onnx_ir as ir
import pytest

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.corrections import guards
from jitserve_engines.errors import InputError, LoadError, TooLargeError, UnsupportedError
from jitserve_engines.runtime.engine import Run
from tests.engines.runtime.graphs import engine_for, proto, random
from tests.extremes.seeds import parse

SIZES = {"a": 2, "b": 3, "c": 4, "d": 5}


@pytest.mark.parametrize(
    ("equation", "axes"),
    [
        ("abd,acd->abc", ["abd", "acd"]),
        ("...bd, ...cd -> ...bc", ["abd", "acd"]),
        ("b...a,c", ["bdca", "c"]),
        ("abcb,c->ba", ["abcb", "c"]),
        ("aa", ["aa"]),
        ("ab,bc,cd->", ["ab", "bc", "cd"]),
    ],
)
def test_an_einsum_of_empty_operands_is_a_sum_of_nothing(equation, axes):
    names = [f"x{n}" for n in range(len(axes))]
    declared = [f"float[{','.join(each)}] {name}" for each, name in zip(axes, names, strict=True)]
    body = f'y = Einsum<equation = "{equation}">({", ".join(names)})'
    engine = engine_for(f"({', '.join(declared)}) => (float[] y) {{ {body} }}")
    for empty in itertools.product((True, False), repeat=len(SIZES)):
        sizes = {name: 0 if no else SIZES[name] for name, no in zip(SIZES, empty, strict=True)}
        inputs = [random(*(sizes[label] for label in each)) for each in axes]
        expected = np.einsum(equation, *inputs)
        np.testing.assert_allclose(engine.run(inputs)[0], expected, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("device", ["cpu", "openvino"])
def test_an_empty_batch_for_an_einsum_is_answered_and_sizes_that_disagree_are_not(device):
    if device == "openvino":
        pytest.importorskip("openvino")
    text = """(float[n, i, d] a, float[m, j, e] b) => (float[n, i, j] y) {
        y = Einsum<equation = "bid,bjd->bij">(a, b)
    }"""
    engine = engine_for(text, device)
    for _ in range(3):
        assert engine.run([random(0, 5, 8), random(0, 4, 8)])[0].shape == (0, 5, 4)
    for other in (random(2, 4, 8), random(0, 4, 7)):
        with pytest.raises(InputError, match="expected sizes that fit 'bid,bjd->bij'"):
            engine.run([random(0, 5, 8), other])


def test_an_einsum_of_empty_constants_is_not_computed_at_load():
    text = """(float[2, 3] x) => (float[2, 3] y) {
        e = Neg(w)  p = Einsum<equation = "bid,bjd->ij">(e, v)  y = Add(x, p)
    }"""
    engine, x = engine_for(text, w=random(0, 2, 4), v=random(0, 3, 4)), random(2, 3)
    np.testing.assert_array_equal(engine.run([x])[0], x)


def test_a_refusal_names_the_op_and_what_it_needs():
    engine = engine_for("(float[1, 1, 4] x, float[1, 1, k] w) => (float[] y) { y = Conv(x, w) }")
    with pytest.raises(InputError, match=r"expected weights that are not empty for Conv\. Got 'x'"):
        engine.run([random(1, 1, 4), random(1, 1, 0)])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("20 f Conv<group=0>(f[1,1,4], f[1,1,2])", "Conv with a group of 0"),
        ("16 f RoiAlign<sampling_ratio=4294967296>(f[1,1,4,4], f[1,4], l[1])", "sampling_ratio"),
        ("20 f ml.FeatureVectorizer<inputdimensions=[-1]>(f[1,4])", "inputdimensions"),
        ("20 f Cast<to=1,saturate=7>(i[2])", "Cast with a saturate of 7"),
    ],
)
def test_an_attribute_that_would_crash_a_call_is_refused_at_load(line, words):
    with pytest.raises(UnsupportedError, match=words):
        compile_model(ir.from_proto(parse(line)[0]))


@pytest.mark.parametrize(
    ("op", "operand"),
    [
        ("Conv", random(1, 1, 7)),
        ("Pad", np.array([0, 0, -2, 0, 0, -3])),
        ("Expand", np.array([-3])),
    ],
)
def test_a_size_below_0_is_refused_at_load(op, operand):
    text = f"(float[n, 1, 1] x) => (float[] y) {{ a = {op}(x, w)  y = Slice(a, at, at, at) }}"
    with pytest.raises(UnsupportedError, match=f"{op} with a result of the sizes"):
        engine_for(text, w=operand, at=np.array([2]))


@pytest.mark.parametrize("scale", [-2, -1e30, 1e30])
def test_a_scale_that_gives_a_size_below_0_is_refused_at_load(scale):
    text = "(float[n, 1, 2] x) => (float[] y) { a = Resize(x, , w)  y = Slice(a, at, at, at) }"
    with pytest.raises(UnsupportedError, match="Resize with a result of the sizes"):
        engine_for(text, w=np.array([1, 1, scale], "float32"), at=np.array([2]))


def test_more_axes_than_stored_scales_fail_the_call():
    text = "(float[4] x, int64[n] to) => (float[] y) { a = Reshape(x, to)  y = Resize(a, , by) }"
    engine = engine_for(text, by=np.float32([1, 2]))
    assert engine.run([random(4), np.array([2, 2])])[0].shape == (2, 4)
    with pytest.raises(InputError, match="an input of 2 axes for Resize"):
        engine.run([random(4), np.array([1, 1, 2, 2])])


def test_an_axis_beyond_32_bits_fails_the_load():
    text = "(float[1] x) => (float[] y) { a = Unsqueeze(w, axes)  y = Add(x, a) }"
    with pytest.raises(LoadError):
        engine_for(text, w=random(1), axes=np.array([2**40]))


@pytest.mark.parametrize(
    "steps",
    [
        "y = GlobalAveragePool(x)",
        "y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        "a = Conv(x, w)  b = MaxPool<kernel_shape = [2, 2]>(a)  y = GlobalMaxPool(b)",
    ],
)
def test_no_images_of_no_pixels_are_not_pooled(steps):
    weights = {"w": random(16, 16, 1, 1)} if "Conv" in steps else {}
    engine = engine_for(f"(float[n, 16, h, v] x) => (float[] y) {{ {steps} }}", **weights)
    assert engine.run([random(0, 16, 3, 3)])[0].shape[:2] == (0, 16)
    with pytest.raises(InputError):
        engine.run([random(0, 16, 3, len(weights))])


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize("weight", [np.nan, -np.inf])
def test_padding_times_a_weight_that_is_not_finite_is_nan(weight, groups):
    steps = f"y = Conv<pads = [1, 1, 1, 1], group = {groups}>(x, w)"
    w = random(16, 16 // groups, 3, 3)
    w[0, 0, 0, 0] = weight
    engine = engine_for(f"(float[1, 16, 5, 5] x) => (float[] y) {{ {steps} }}", w=w)
    (y,) = engine.run([random(1, 16, 5, 5)])
    assert np.isnan(y[0, 0, 0]).all() and np.isnan(y[0, 0, :, 0]).all()
    assert np.isfinite(y[0, 1:]).all()


def test_a_count_below_0_is_refused_at_load():
    text = "(float[3, 4] x) => (float[] y) { a, i = TopK(x, k)  y = Slice(a, at, at, at) }"
    with pytest.raises(UnsupportedError, match="TopK with a k below 0"):
        engine_for(text, k=np.array([-2]), at=np.array([1]))


def test_only_the_start_of_a_message_that_quotes_a_huge_input_is_read():
    engine = engine_for("(float[a, b] x, int64[n] s) => (float[c, d] y) { y = Reshape(x, s) }")
    with pytest.raises(InputError, match="Reshape cannot take these inputs") as refusal:
        engine.run([random(2, 3), np.full(200_000, 7)])  # Searching it all would take hours.
    assert len(str(refusal.value)) < 1000


def test_a_size_that_is_declared_as_minus_1_is_open():
    text = "(float[1, 1, -1] x) => (float[] y) { a = Conv(x, w)  y = Slice(a, one, two, two) }"
    engine = engine_for(text, w=random(1, 1, 7), one=np.array([1]), two=np.array([2]))
    assert engine.run([random(1, 1, 9)])[0].shape == (1, 1, 1)


def test_a_size_that_a_loop_declares_as_minus_1_is_open():
    text = """(float[1] x) => (float[] y) {
        many = Tile(x, count)
        y = Loop(once, , many) <body = g (int64 n, bool go, float[-1] a) => (bool on, float[] c) {
            on = Identity(go)  b = Relu(a)  c = Slice(b, one, two)
        }>
    }"""
    numbers = {"count": [40_000], "once": 1, "one": [1], "two": [2]}
    engine = engine_for(text, **{name: np.array(each) for name, each in numbers.items()})
    assert engine.run([np.float32([3])])[0].tolist() == [3]


def test_a_size_beyond_any_memory_is_refused():
    engine = engine_for("(int64[2] sizes) => (float[n, m] y) { y = ConstantOfShape(sizes) }")
    with pytest.raises(TooLargeError):
        engine.run([np.full(2, 2**31 - 1)], Run())


def test_a_file_without_standard_ops_gets_an_opset_for_its_guard():
    model, _ = parse("1 f ml.FeatureVectorizer<inputdimensions=[4]>(f[1,4])")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    engine = compile_model(ir.from_proto(model))
    assert engine.run([random(2, 4)])[0].shape == (2, 4)
    with pytest.raises(InputError, match="inputs that are not empty"):
        engine.run([random(0, 4)])


def test_what_shapes_and_constants_prove_is_not_checked():
    text = """(float[n, 2, h, w] x, float[3, 4] a, uint8[n, k] q)
        => (float[] y, float[] z, int32[] p) {
        kernel = Neg(weights)  y = Conv(x, kernel)
        z = Einsum<equation = "ij,kj->ik">(a, a)
        p = MatMulInteger(q, table)
    }"""
    saved = proto(text, weights=random(2, 2, 3, 3), table=np.ones((4, 4), "uint8"))
    model = ir.from_proto(saved)
    guards.protect("forward", model)
    assert [node.op_type for node in model.graph] == [node.op_type for node in saved.graph.node]


def test_equal_values_have_a_normalised_value_of_0():
    text = "(float[n, 1, 2, 2] x) => (float[n, 1, 2, 2] y) { y = MeanVarianceNormalization(x) }"
    for opset in (13, 18):
        engine, x = engine_for(text, opset=opset), random(3, 1, 2, 2)
        np.testing.assert_allclose(engine.run([x])[0], (x - x.mean()) / x.std(), 1e-5, 1e-6)
        assert not engine.run([np.ones_like(x)])[0].any()
