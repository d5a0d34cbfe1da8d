"""Forms of ONNX ops that onnxruntime alone gets wrong give the answers of ONNX's evaluator."""

import numpy as np
import onnx.reference
import onnx_ir as ir
import pytest

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.errors import InputError, UnsupportedError
from tests.engines.runtime.graphs import engine_for, proto, random
from tests.layers import assert_matches

IMAGES = "(float[n, 1, h, w] x) => (float[n, 1, a, b] y)"
WINDOW = "kernel_shape = [3, 2], dilations = [2, 3], strides = [2, 3]"


def assert_as_specified(model, *calls, rtol=1e-5, atol=1e-6):
    engine = compile_model(ir.from_proto(model))
    evaluator = onnx.reference.ReferenceEvaluator(model)
    for inputs in calls:
        feed = {value.name: array for value, array in zip(model.graph.input, inputs, strict=True)}
        assert_matches(engine.run(inputs), evaluator.run(None, feed), rtol, atol)


def images(*sizes):
    return [[random(2, 1, size, size + 1)] for size in sizes]


@pytest.mark.parametrize("side", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("op", ["AveragePool<", "AveragePool<count_include_pad = 1, "])
@pytest.mark.parametrize("shapes", [IMAGES, IMAGES.replace("n, 1, h, w", "2, 1, 7, 8")])
def test_a_dilated_average_is_padded_to_the_same_size(op, side, shapes):
    model = proto(f'{shapes} {{ y = {op}{WINDOW}, auto_pad = "{side}">(x) }}')
    assert_as_specified(model, *(images(6, 7, 8) if shapes == IMAGES else images(7)))


@pytest.mark.parametrize(("side", "pads"), [("UPPER", [1, 1, 2, 2]), ("LOWER", [2, 2, 1, 1])])
@pytest.mark.parametrize("op", ["MaxPool<{}>(x)", "LpPool<{}>(x)", "Conv<{}>(x, w)"])
def test_other_dilated_windows_are_padded_to_the_same_size(op, side, pads):
    w, (x,) = random(1, 1, 3, 2), *images(6)
    automatic = op.format(f'{WINDOW}, auto_pad = "SAME_{side}"')
    filler = np.float32(-np.inf if op.startswith("Max") else 0)
    padded = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]], constant_values=filler)
    expected = engine_for(f"{IMAGES} {{ y = {op.format(WINDOW)} }}", w=w).run([padded])
    assert_matches(engine_for(f"{IMAGES} {{ y = {automatic} }}", w=w).run([x]), expected)


def test_indices_of_such_a_window_are_refused_by_name():
    text = f"""(float[n, 1, h, w] x) => (int64[n, 1, a, b] at) {{
        y, at = MaxPool<{WINDOW}, auto_pad = "SAME_UPPER">(x)
    }}"""
    with pytest.raises(UnsupportedError, match="MaxPool with dilations and auto_pad"):
        engine_for(text)


@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 0, 2, 1]])
def test_a_dilated_average_counts_the_overhang_of_its_last_window(pads):
    window = WINDOW.replace("strides = [2, 3]", "strides = [2, 2]")  # Beyond, the evaluator errs.
    options = f"{window}, pads = {pads}, ceil_mode = 1, count_include_pad = 1"
    assert_as_specified(proto(f"{IMAGES} {{ y = AveragePool<{options}>(x) }}"), *images(6, 7, 8))


@pytest.mark.parametrize("opset", [10, 20])
@pytest.mark.parametrize(("producer", "last"), [("", 3.0), ("pytorch", 6.0)])
def test_an_average_counts_its_overhang_unless_the_files_writer_did_not(opset, producer, last):
    text = """(float[1, 1, n] x) => (float[1, 1, m] y) {
        y = AveragePool<kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1>(x)
    }"""
    model = proto(text, opset)
    model.producer_name = producer
    engine = compile_model(ir.from_proto(model))
    assert engine.run([np.float32([[[2, 4, 6]]])])[0].tolist() == [[[3, last]]]
    assert engine.run([np.float32([[[2, 4, 6, 8]]])])[0].tolist() == [[[3, 7]]]


def test_attention_returns_minus_infinity_for_masked_scores():
    text = """(float[1, 2, n, 4] q) => (float[1, 2, n, 4] y, float[1, 2, n, n] scores) {
        y, "", "", scores = Attention<is_causal = 1, qk_matmul_output_mode = 2>(q, q, q)
    }"""
    assert_as_specified(proto(text, opset=23), [random(1, 2, 3, 4)])


@pytest.mark.parametrize("reduction", ['<reduction = "none">', ""])
def test_a_small_loss_is_not_rounded_to_zero(reduction):
    text = f"""(float[n, 3] x, int64[n] labels) => (float{"[n]" if reduction else ""} y) {{
        y = SoftmaxCrossEntropyLoss{reduction}(x, labels)
    }}"""
    x = np.float32([[18, 0, 0], [0, 25, -np.inf], [3, 0, 0]])
    losses = np.log1p([2 * np.exp(-18), np.exp(-25), 2 * np.exp(-3)]).astype("float32")
    outputs = engine_for(text).run([x, np.array([0, 1, 0])])
    assert_matches(outputs, [np.asarray(losses if reduction else losses.mean())], 1e-5, 0)


def test_a_head_of_odd_size_cannot_be_rotated():
    text = "(float[1, 2, 3, d] x) => (float[1, 2, 3, d] y) { y = RotaryEmbedding(x, w, w) }"
    model = proto(text, opset=23, w=random(1, 3, 4))
    assert_as_specified(model, [random(1, 2, 3, 8)])
    with pytest.raises(InputError, match="heads of an even size"):
        compile_model(ir.from_proto(model)).run([random(1, 2, 3, 9)])


def test_empty_bins_of_a_fourier_transform_stay_empty():
    model = proto("(float[1, n, 1] x) => (float[1, n, 2] y) { y = DFT(x) }")
    assert_as_specified(model, [np.full((1, 10, 1), 500, "float32")])


def test_scales_of_float16_are_combined_in_float16():
    text = """(int8[n, 8] a) => (int8[n, 64] y) { y = QLinearMatMul(a, p, z, b, q, z, r, z) }"""
    scales = dict(zip("pqr", np.float16([0.0066, 0.00705, 0.0107]), strict=True))
    a, b = ((random(*shape) * 30).astype("int8") for shape in [(64, 8), (8, 64)])
    assert_as_specified(proto(text, opset=21, b=b, z=np.int8(0), **scales), [a])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = ReduceSum<axes = [1]>(x)"),
        (18, "axes = Constant<value_ints = [1]>() z = Neg(x) y = ReduceSum(z, axes)"),
    ],
)
def test_sums_of_int64_keep_their_last_digits(opset, body):
    model = proto(f"(int64[n, m] x) => (int64[n, 1] y) {{ {body} }}", opset)
    x = np.array([[2**55 + 1, 3, 2**33 + 1], [2**63 - 1, -(2**62), -7], [1, 0, 1]])
    (expected,) = onnx.reference.ReferenceEvaluator(model).run(None, {"x": x})
    (actual,) = compile_model(ir.from_proto(model)).run([x])
    assert actual.tolist() == expected.tolist()
