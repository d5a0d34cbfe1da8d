"""OpenVINO answers as onnxruntime does, or not at all."""

import platform
import subprocess
import sys

import numpy as np
import pytest

from jitserve_engines.backends import auto
from jitserve_engines.backends.openvino import backend
from jitserve_engines.backends.openvino.library import has_known_kernels, has_openvino
from jitserve_engines.backends.openvino.requests import Requests
from jitserve_engines.backends.openvino.trials import first_difference
from jitserve_engines.errors import InputError
from jitserve_engines.loading import load
from tests.engines.runtime.graphs import LINEAR, engine_for, random, save
from tests.layers import assert_matches

pytestmark = pytest.mark.skipif(
    not (has_openvino() and has_known_kernels()), reason="needs OpenVINO on x86-64"
)

DEVICES = ("openvino", "cpu")
SAMPLED = "(float[1, 1, 3, 3] x, float[1, 1, 1, 2] at) => (float[1, 1, 1, 1] y)"
ROWS = "(float[n, 8] x) => (float[n, 8] y)"


@pytest.fixture
def without_trial(monkeypatch):
    """The trial at load would hide a fault that other inputs bring out."""
    monkeypatch.setattr(backend, "first_difference", lambda *_: None)


def own_answer(engine, *inputs):
    try:
        return engine.without_fallback().run(inputs)
    except InputError:
        return None


@pytest.mark.parametrize("device", ["openvino", "auto"])
def test_on_arm_onnxruntime_computes(device, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(auto, "_is_faster", lambda *_: True)
    engine = engine_for(f"{ROWS} {{ t = Log(x) y = Softmax(t) }}", device)
    assert engine.provider == "CPUExecutionProvider"
    assert np.isnan(engine.run([np.full((1, 8), -1, "float32")])[0]).all()


@pytest.mark.parametrize(
    ("text", "weights", "reason"),
    [
        ("(float[n] x, int64[1] k) => (float[m] y) { y = Tile(x, k) }", {}, "sizes of its tensors"),
        (f"{ROWS} {{ h = Cast<to = 10>(x) y = Cast<to = 1>(h) }}", {}, "float16"),
        (
            "(float[n] x) => (uint8[n] y) { y = QuantizeLinear(x, s) }",
            {"s": np.float32(0.1)},
            "QuantizeLinear",
        ),
        (
            "(uint8[n, 4] x) => (int32[n, 4] y) { y = MatMulInteger(x, w) }",
            {"w": np.full((4, 4), 127, "int8")},
            "OpenVINO is not known to compute exactly",
        ),
        (
            "(bool[n] x) => (float[n] y) { z = Where(x, a, b) y = Cast<to = 1>(z) }",
            {"a": np.int64(2**40), "b": np.int64(0)},
            "beyond 2^24",
        ),
        (f"{ROWS} {{ y = Mul(x, c) }}", {"c": np.float32(1e-40)}, "subnormal"),
        (
            f"{ROWS} {{ h = MatMul(x, w) y = Gemm<transB = 1>(h, w) }}",
            {"w": random(8, 8)},
            "same weights in two layouts",
        ),
        (
            "(float[n, 2, a, b] x) => (float[n, 2, a, b] y) "
            "{ h = Conv(x, w) y = ConvTranspose(h, w) }",
            {"w": random(2, 2, 3, 3)},
            "same weights in two layouts",
        ),
        (f"{ROWS} {{ y = LpNormalization(x) }}", {}, "LpNormalization"),
        ("(int32[n] x) => (int32[1] y) { y = ReduceMean(x) }", {}, "ReduceMean of integers"),
        ("(uint32[n] x) => (uint32[n] y) { y = BitwiseNot(x) }", {}, "BitwiseNot of uint32"),
        (f'{SAMPLED} {{ y = GridSample<mode = "nearest">(x, at) }}', {}, "nearest neighbour"),
        ("(float[n] x) => (float[m] y) { y = Pad(x, p) }", {"p": np.array([-4, 2])}, "negative"),
        (
            "(float[n, 8] x) => (float[n, 1] y) { z, mean, y = LayerNormalization(x, w) }",
            {"w": random(8)},
            "statistics of a LayerNormalization",
        ),
        (
            "(float[1, 1, n] x) => (float[1, 1, 8] y) "
            "{ y = ConvTranspose<strides = [2], output_shape = [8]>(x, w) }",
            {"w": random(1, 1, 3)},
            "ConvTranspose with output_shape",
        ),
        (
            "(float[t, n, 2] x) => (float[t, 1, n, 2] y) "
            "{ y = LSTM<hidden_size = 2, input_forget = 1>(x, w, w) }",
            {"w": random(1, 8, 2)},
            "coupled gates",
        ),
    ],
)
def test_what_is_not_exact_goes_to_onnxruntime_with_the_reason(text, weights, reason, caplog):
    engine = engine_for(text, "openvino", **weights)
    assert (engine.device, engine.provider) == ("openvino", "CPUExecutionProvider")
    assert reason in caplog.text


def with_a_range(steps, length, device):
    """`column` has 8 - `length` rows. OpenVINO knows that at load, unlike ONNX's inference."""
    text = f"""(float[n, 8] x) => (float[n, 8] y) {{
        sizes = Shape(x) width = Gather(sizes, one) end = Max(width, one)
        steps = Range(start, end, one) column = Unsqueeze(steps, last)
        {steps} f = Cast<to = 1>(t) total = ReduceSum<keepdims = 0>(f) y = Add(x, total)
    }}"""
    numbers = {"one": 1, "start": length, "last": [1], "row": range(3000), "flags": [True] * 3000}
    return engine_for(text, device, **{name: np.array(each) for name, each in numbers.items()})


@pytest.mark.parametrize(
    "steps", ["t = Add(column, row)", "t = Less(column, row)", "t = Where(flags, column, row)"]
)
def test_an_operand_that_is_empty_at_load_never_reaches_openvino(steps, caplog):
    x = random(2, 8)
    for length, provider in ((7, "OpenVINO"), (8, "CPUExecutionProvider")):
        engine, reference = (with_a_range(steps, length, device) for device in DEVICES)
        assert engine.provider == provider
        assert_matches(engine.run([x]), reference.run([x]))
    assert "it gives an empty tensor to" in caplog.text


def test_an_input_that_is_declared_empty_never_reaches_openvino():
    text = "(float[2, 3, 0] x) => (float[2, 2, 0] y) { y = Gather<axis = 1>(x, at) }"
    engine = engine_for(text, "openvino", at=np.array([0, 2]))
    assert engine.provider == "CPUExecutionProvider"
    assert engine.run([np.zeros((2, 3, 0), "float32")])[0].shape == (2, 2, 0)


def test_a_slope_that_widens_its_input_never_reaches_openvino():
    text = "(float[3, 4, 1] x) => (float[3, 4, 5] y) { y = PRelu(x, slope) }"
    x, slope = random(3, 4, 1), random(3, 4, 5)
    engine = engine_for(text, "openvino", slope=slope)
    assert_matches(engine.run([x]), [np.where(x < 0, x * slope, x)])


def test_a_malformed_graph_that_onnxruntime_loads_is_left_to_it():
    text = f"{ROWS} {{ c = Constant<value_float = 2.0, value_int = 7>() y = Mul(x, c) }}"
    x = random(2, 8)
    assert_matches(*(engine_for(text, device).run([x]) for device in DEVICES))


def test_a_constant_that_cannot_be_computed_is_left_to_onnxruntime(caplog):
    text = f"{ROWS} {{ row = Gather(table, at) y = Add(x, row) }}"
    engine = engine_for(text, "openvino", table=random(3, 8), at=np.array([3]))
    assert "to show that its constants can be computed" in caplog.text
    with pytest.raises(InputError, match="3"):
        engine.run([random(2, 8)])


def test_an_axis_that_is_not_there_is_the_same_error_on_openvino():
    text = f"{ROWS} {{ y = GatherElements<axis = 7>(x, at) }}"
    engine = engine_for(text, "openvino", at=np.zeros((2, 8), "int64"))
    with pytest.raises(InputError, match="axis"):
        engine.run([random(2, 8)])


def test_empty_lists_of_sizes_stay_on_openvino():
    text = f"""{ROWS} {{
        sizes = Shape(x) end = Abs(zero) before = Slice(sizes, zero, end)
        shape = Concat<axis = 0>(before, sizes) y = Reshape(x, shape)
    }}"""
    x = random(2, 8)
    assert_matches(own_answer(engine_for(text, "openvino", zero=np.array([0])), x), [x])


@pytest.mark.parametrize(
    "source",
    ["Sqrt(x)", "Log(x)", "Acos(x)", "Pow(x, half)", "Div(zero, z)", "Exp(big)", "Sub(huge, huge)"],
)
@pytest.mark.parametrize("reader", ["Relu(t)", "Sigmoid(t)", "Min(t, half)", "Softmax(t)"])
def test_nan_and_infinity_that_arise_inside_are_left_to_onnxruntime(source, reader, without_trial):
    text = f"""{ROWS} {{
        z = Relu(x) big = Mul(x, minus) x2 = Mul(x, x) x4 = Mul(x2, x2) x8 = Mul(x4, x4)
        huge = Mul(x8, x8) t = {source} y = {reader}
    }}"""
    weights = {"half": np.float32(0.5), "zero": np.float32(0), "minus": np.float32(-1)}
    engine = engine_for(text, "openvino", **weights)
    x = np.full((2, 8), 0.5, "float32")
    assert own_answer(engine, x) is not None
    x[1, 3] = -1000
    assert own_answer(engine, x) is None


@pytest.mark.parametrize("step", ["GlobalAveragePool(c)", "DepthToSpace<blocksize = 2>(c)"])
@pytest.mark.parametrize("source", ["Sqrt(x)", "Mul(x4, x4)"])
def test_they_are_also_found_across_a_pool_or_a_shuffle(step, source, without_trial):
    text = f"""(float[1, 4, 3, 3] x) => (float[1, a, b, c] y) {{
        x2 = Mul(x, x) x4 = Mul(x2, x2) t = {source} c = Conv(t, w) s = {step} y = Sigmoid(s)
    }}"""
    engine, x = engine_for(text, "openvino", w=random(4, 4, 1, 1)), abs(random(1, 4, 3, 3))
    assert own_answer(engine, x) is not None
    x[0, 1, 2, 2] = -1e6
    assert own_answer(engine, x) is None


@pytest.mark.parametrize("activation", ["HardSwish", "Relu"])
def test_huge_values_that_need_no_look_give_the_same_answer(activation, without_trial):
    text = f"{ROWS} {{ t = Mul(x, huge) a = {activation}(t) y = Mul(a, tiny) }}"
    weights = {"huge": np.float32(2.0**79), "tiny": np.float32(2.0**-90)}
    engine, reference = (engine_for(text, on, **weights) for on in DEVICES)
    x = np.linspace(-1e12, 1e12, 16, dtype="float32").reshape(2, 8)
    assert_matches(own_answer(engine, x), reference.run([x]), 1e-5, 0)


@pytest.mark.parametrize("epsilon", [1e-5, 0])
def test_a_flat_row_is_normalised_alike_or_left_to_onnxruntime(epsilon, without_trial):
    text = f"{ROWS} {{ n = LayerNormalization<epsilon = {epsilon:f}>(x, w) y = Relu(n) }}"
    engine = engine_for(text, "openvino", w=np.ones(8, "float32"))
    answer = own_answer(engine, np.full((2, 8), 2.0**30, "float32"))
    assert not answer[0].any() if epsilon else answer is None


def test_masks_of_minus_infinity_stay_on_openvino_unless_they_cover_a_row():
    text = (
        "(float[n, 8] x, bool[n, 8] m) => (float[n, 8] y) { s = Where(m, x, low) y = Softmax(s) }"
    )
    engine, reference = (engine_for(text, on, low=np.float32(-np.inf)) for on in DEVICES)
    x, kept = random(2, 8), np.arange(16).reshape(2, 8) % 3 == 0
    assert_matches(own_answer(engine, x, kept), reference.run([x, kept]), 1e-5, 0)
    kept[1] = False
    assert own_answer(engine, x, kept) is None


@pytest.mark.parametrize(
    ("steps", "constants"),
    [
        ("s = Sub(x, a) y = Mul(s, b)", (0.7, 3.3)),
        ("s = Add(x, a) y = Sub(s, b)", (2.0**23, 2.0**23)),
        ("s = Mul(x, a) y = Div(s, b)", (64, 49)),
        ("e = Exp(x) s = Add(e, a) l = Log(s) y = Mul(l, b)", (1.00005, 1)),
        ("s = Add(x, three) c = Clip(s, zero, a) m = Mul(x, c) y = Mul(m, b)", (6, 0.16675)),
        ("d = Div(x, a) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, b)", (1.415, 0.5)),
    ],
)
def test_a_formula_is_computed_as_it_is_written(steps, constants, without_trial):
    numbers = dict(zip(["a", "b", "zero", "one", "three"], (*constants, 0, 1, 3), strict=True))
    weights = {name: np.float32(number) for name, number in numbers.items()}
    engine, reference = (engine_for(f"{ROWS} {{ {steps} }}", on, **weights) for on in DEVICES)
    x = np.linspace(0.69, 0.71, 64, dtype="float32").reshape(8, 8)
    assert_matches(own_answer(engine, x), reference.run([x]), 2e-6, 0)


def test_a_scale_that_widens_a_normalised_tensor_widens_the_result(without_trial):
    text = """(float[n, 1, 8] x) => (float[n, 3, 8] y) {
        p = Pow(x, two) m = ReduceMean(p, last) e = Add(m, eps) s = Sqrt(e)
        r = Div(one, s) z = Mul(x, r) y = Mul(z, w)
    }"""
    numbers = {"two": np.float32(2), "one": np.float32(1), "eps": np.float32(1e-6)}
    w, x = random(3, 8), random(2, 1, 8)
    engine = engine_for(text, "openvino", w=w, last=np.array([-1]), **numbers)
    assert_matches(own_answer(engine, x), [x / np.sqrt((x * x).mean(-1, keepdims=True)) * w])


def test_recurrent_ops_may_share_an_input(without_trial):
    text = """(float[t, n, 6] x) => (float[t, 1, n, 2] y, float[t, 1, n, 2] z, float[n, t, 6] u) {
        y = LSTM<hidden_size = 2>(x, w, r) z = LSTM<hidden_size = 2>(x, v, r)
        u = Transpose<perm = [1, 0, 2]>(x)
    }"""
    weights = {"w": random(1, 8, 6), "v": random(1, 8, 6, seed=1), "r": random(1, 8, 2)}
    engine, reference = (engine_for(text, on, **weights) for on in DEVICES)
    assert_matches(own_answer(engine, random(4, 3, 6)), reference.run([random(4, 3, 6)]))


def test_subnormal_exponentials_are_left_to_onnxruntime():
    engine = engine_for("(float[n] x) => (float[n] y) { y = Exp(x) }", "openvino")
    assert own_answer(engine, np.float32([-80, -1e4])) is not None
    assert own_answer(engine, np.float32([-80, -95])) is None


def test_a_sigmoid_keeps_its_tail_and_stays_on_openvino():
    engine = engine_for("(float[n] x) => (float[n] y) { y = Sigmoid(x) }", "openvino")
    x = np.float32([-200, -95, -80, -18, 0, 200])
    expected = np.float32(1 / (1 + np.exp(-x.astype("float64"))))
    assert_matches(own_answer(engine, x), [expected], 1e-5, 1e-38)


def test_a_ranking_of_subnormal_sigmoids_is_left_to_onnxruntime():
    engine = engine_for("(float[n] x) => (int64[1] y) { s = Sigmoid(x) y = ArgMax(s) }", "openvino")
    assert own_answer(engine, np.float32([-80, -70]))[0] == 1
    assert own_answer(engine, np.float32([-100, -95])) is None


def test_computed_pads_that_crop_are_left_to_onnxruntime():
    text = "(float[n] x) => (float[m] y) { s = Shape(x) p = Sub(sizes, s) y = Pad(x, p) }"
    engine = engine_for(text, "openvino", sizes=np.array([3, 8]))
    assert own_answer(engine, random(2))[0].shape == (9,)
    assert own_answer(engine, random(4)) is None
    for _ in range(3):
        assert_matches(engine.run([random(4)]), [np.pad(random(4)[1:], (0, 4))])


def test_samples_far_outside_an_image_are_left_to_onnxruntime():
    engine = engine_for(f"{SAMPLED} {{ y = GridSample(x, at) }}", "openvino")
    assert own_answer(engine, random(1, 1, 3, 3), random(1, 1, 1, 2)) is not None
    assert own_answer(engine, random(1, 1, 3, 3), random(1, 1, 1, 2) * 1e9) is None


def test_activations_are_not_rounded_for_int8_weights(without_trial):
    text = "(float[n, 256] x) => (float[n, 64] y) { v = DequantizeLinear(w, s) y = MatMul(x, v) }"
    w, x = (random(256, 64) * 40).clip(-127, 127).astype("int8"), random(40, 256)
    x[:, 0], w[0] = 1e4, 0
    engine = engine_for(text, "openvino", w=w, s=np.float32(0.01))
    assert_matches(own_answer(engine, x), [x @ (w * np.float32(0.01))], 1e-4, 1e-4)


def test_sizes_that_do_not_fit_are_refused_however_often_they_come():
    text = "(float[n, c] x, float[m] b) => (float[n, c] y) { y = LayerNormalization(x, b) }"
    engine = engine_for(text, "openvino")
    assert own_answer(engine, random(2, 1), random(5)) is not None
    for _ in range(4):
        with pytest.raises(InputError, match="LayerNormalization"):
            engine.run([random(2, 1), random(5)])


def test_openvino_answers_alone_once_it_has_agreed_on_those_shapes(monkeypatch):
    engine, x = engine_for(LINEAR, "openvino", w=random(64, 64)), random(5, 64)
    asked, run = [], engine._reference.run
    monkeypatch.setattr(engine._reference, "run", lambda *given: asked.append(1) or run(*given))
    for _ in range(3):
        engine.run([np.zeros_like(x)])  # A blank input proves nothing.
    for _ in range(3):
        assert_matches(engine.clone().run([x]), [x @ random(64, 64)])
    assert len(asked) == 4


def test_one_difference_hands_the_function_to_onnxruntime(monkeypatch, caplog):
    engine, x = engine_for(LINEAR, "openvino", w=random(64, 64)), random(5, 64)
    wrong = [np.zeros_like(x), np.array(True)]
    monkeypatch.setattr(Requests, "infer", lambda *_: list(wrong))
    for _ in range(5):
        assert_matches(engine.run([x]), [x @ random(64, 64)])
    assert caplog.text.count("different answers") == 1


@pytest.mark.parametrize(
    "steps",
    ["y = Relu(x)", "y = Min(x, ten)", "y = Add(x, tiny)", "y = CumSum(x, zero)"],
    ids=["negative values", "large values", "small values", "several rows"],
)
def test_the_trial_finds_a_difference_that_only_some_inputs_show(steps):
    numbers = {"ten": np.float32(10), "tiny": np.float32(1e-6), "zero": np.int64(0)}
    plain = engine_for(f"{ROWS} {{ y = Identity(x) }}")
    assert first_difference(plain, plain.clone()) is None
    assert "x: float32" in first_difference(plain, engine_for(f"{ROWS} {{ {steps} }}", **numbers))


@pytest.mark.parametrize("device", ["openvino", "auto"])
def test_a_failed_trial_is_remembered(device, tmp_path, cache, monkeypatch):
    model = save(tmp_path / "m.onnx", LINEAR, w=random(64, 64))
    monkeypatch.setattr(backend, "first_difference", lambda *_: "any input")
    monkeypatch.setattr(auto, "_is_faster", lambda *_: True)
    assert load(model, device).engines["forward"].provider == "CPUExecutionProvider"
    monkeypatch.delattr(backend, "first_difference")
    assert load(model, device).engines["forward"].provider == "CPUExecutionProvider"


def test_a_warm_start_neither_prepares_nor_compares(tmp_path, cache):
    model = save(tmp_path / "m.onnx", LINEAR, w=np.eye(64, dtype="float32"))
    load(model, "openvino")
    script = (
        "import sys, numpy; from jitserve_engines import loading;"
        "from jitserve_engines.backends.openvino import backend; del backend.first_difference;"
        "engine = loading.load(sys.argv[1], 'openvino').engines['forward'].without_fallback();"
        "(y,) = engine.run([numpy.ones((1, 64), 'f')]);"
        "print(y.sum(), {'onnx', 'onnx_ir'} & {*sys.modules})"
    )
    output = subprocess.check_output([sys.executable, "-c", script, model], text=True)
    assert output == "64.0 set()\n"


HALVES = """(float[n, m] x) => (float[n, m] y, float[n, k] z) {
    y = Sigmoid(x) a, b = Split<axis = 1>(x) z = Mul(a, b) }"""


def test_a_failed_run_leaves_no_shapes_behind(without_trial):
    engine, reference = (engine_for(HALVES, device) for device in DEVICES)
    x = random(2, 4)
    assert_matches(own_answer(engine, x), reference.run([x]))
    assert own_answer(engine, random(2, 1)) is None
    assert_matches(own_answer(engine, x), reference.run([x]))


def test_after_a_failed_run_onnxruntime_takes_over(without_trial, monkeypatch, caplog):
    def fail(tensor, array):
        raise RuntimeError

    engine, reference = (engine_for(HALVES, device) for device in DEVICES)
    x = random(2, 4)
    monkeypatch.setattr("jitserve_engines.backends.openvino.requests._fill", fail)
    for _ in range(4):
        assert_matches(engine.run([x]), reference.run([x]))
    assert caplog.text.count("OpenVINO failed") == 1
