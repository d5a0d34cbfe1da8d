"""One suite for every back end. Those that this machine lacks are skipped."""

import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest

from jitserve_engines.backends.openvino.library import has_known_kernels
from jitserve_engines.backends.openvino.trust import Standing, Trust
from jitserve_engines.backends.registry import as_device
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.errors import DeadlineError, DeviceError, InputError, TooLargeError
from jitserve_engines.loading import load
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.trial_runs import warm
from tests.engines.runtime.graphs import ENDLESS, LINEAR, engine_for, proto, random
from tests.layers import LAYERS, LOADABLE, assert_matches, cases

INCOMPATIBLE_WITH_OPENVINO = {
    "paddle3/dtypes": "float64",
    "paddle3/if_else": "If",
    "paddle3/rare_fft": "DFT",
    "paddle3/while_loop": "Loop",
}
NUMBERS = ["bool", "float16", "float", "double", "bfloat16"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture(scope="module", params=["cpu", "openvino", "cuda:0", "tensorrt:0"])
def device(request):
    if request.param == "openvino" and not has_known_kernels():
        pytest.skip("onnxruntime computes in its place")
    try:
        engine_for(LINEAR, request.param, w=random(64, 64))
    except DeviceError as error:
        if request.param == "cpu":
            raise
        pytest.skip(str(error))
    return as_device(request.param)


@pytest.fixture(autouse=True)
def trusted_at_once(monkeypatch):
    """Otherwise onnxruntime would answer in OpenVINO's place, as these calls come only once."""
    monkeypatch.setattr(Trust, "standing", lambda *_: Standing.TRUSTED)


@pytest.mark.parametrize("name", [name for name in LOADABLE if name.startswith("paddle3")])
def test_saved_layers_match_paddle(device, name, caplog):
    layer = load(LAYERS / name, device)
    if device.backend == "openvino" and name in INCOMPATIBLE_WITH_OPENVINO:
        assert f"because it uses {INCOMPATIBLE_WITH_OPENVINO[name]}" in caplog.text
    assert layer.device == device.name
    for function, inputs, expected in cases(LAYERS / name):
        engine = layer.engines[function]
        if device.backend == "openvino" and name not in INCOMPATIBLE_WITH_OPENVINO:
            engine = engine.without_fallback()
        assert_matches(engine.run(inputs), expected)


@pytest.mark.parametrize("kind", NUMBERS)
def test_every_number_type_passes_unchanged(device, kind):
    text = f"({kind}[n] x) => ({kind}[n] y) {{ y = Identity(x) }}"
    engine = engine_for(text, device)
    dtype = engine.inputs[0].dtype
    if kind == "bool":
        samples = [[True, False]]
    else:
        limits = (np.iinfo if "int" in kind else ml_dtypes.finfo)(dtype)
        samples = [[0, 1, 100], [limits.min, limits.max]]
    for values in samples:
        x = np.array(values, dtype)
        (y,) = engine.run([x])
        assert (y.dtype, y.tobytes()) == (dtype, x.tobytes())


def test_strings_pass_as_text_and_other_bytes_are_refused():
    engine = engine_for("(string[n] x) => (string[n] y) { y = Identity(x) }")
    (y,) = engine.run([np.array(["数", "é".encode(), b"a\0b", ""], object)])
    assert y.tolist() == ["数", "é", "a\0b", ""]
    with pytest.raises(InputError, match="'x' is not valid UTF-8 in element 1"):
        engine.run([np.array(["a", b"\xff"], object)])


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("(int64[n] ids) => (float[n, 64] y) { y = Gather(w, ids) }", (2,)),
        ("(int64[n, 1] ids) => (float[n, 64] y) { y = GatherND(w, ids) }", (2, 1)),
        ("(int64[n, 64] ids) => (float[n, 64] y) { y = GatherElements(w, ids) }", (2, 64)),
    ],
)
@pytest.mark.parametrize("bad", [10, -11, 2**32])
def test_an_index_out_of_range_is_the_callers_error(device, text, shape, bad):
    engine = engine_for(text, device, w=random(10, 64))
    low, high = sorted([1, bad])
    with pytest.raises(InputError, match=f"'ids': int64.* from {low} to {high}") as caught:
        engine.run([np.resize([1, bad], shape)])
    assert str(caught.value).startswith("Gather")
    assert "::" not in str(caught.value)
    assert ".cc" not in str(caught.value)
    assert engine.run([np.resize([1, -10], shape)])[0].flat[0] == random(10, 64)[1, 0]


def test_a_guard_fails_with_its_own_sentence(device):
    model = proto("(int64[n] ids) => (float[n, 64] y) { y = Gather(w, ids) }", w=random(10, 64))
    model.graph.node[0].name = "expects: ids below 10 #7"
    engine = compile_model(ir.from_proto(model), device)
    with pytest.raises(InputError, match=r"^expected ids below 10\. Got 'ids'"):
        engine.run([np.array([10])])


def test_sizes_that_do_not_fit_each_other_are_described(device):
    engine = engine_for("(float[n] a, float[m] b) => (float[n] y) { y = Add(a, b) }", device)
    with pytest.raises(InputError, match=r"^Add .*Got 'a': float32\[2\], 'b': float32\[3\]") as e:
        engine.run([random(2), random(3)])
    assert "::" not in str(e.value)


@pytest.mark.parametrize("kind", ["int32", "int64"])
def test_integer_division_cannot_end_the_process(device, kind):
    engine = engine_for(f"({kind}[n] a, {kind}[n] b) => ({kind}[n] y) {{ y = Div(a, b) }}", device)
    lowest = np.iinfo(kind).min
    for first in (lowest, 9):
        (y,) = engine.run([np.array([first, 7, -7, 7], kind), np.array([-1, -1, 2, -2], kind)])
        assert y.tolist() == [lowest if first == lowest else -9, -7, -3, -3]
    with pytest.raises(InputError, match="division by zero"):
        engine.run([np.array([1], kind), np.array([0], kind)])


@pytest.mark.parametrize("fmod", [0, 1])
def test_an_integer_remainder_cannot_end_the_process(device, fmod):
    text = f"(int64[n] a, int64 b) => (int64[n] y) {{ y = Mod<fmod = {fmod}>(a, b) }}"
    (y,) = engine_for(text, device).run([np.array([-(2**63), 5]), np.array(-1)])
    assert y.tolist() == [0, 0]


def test_integers_stay_exact_beyond_32_bits(device):
    engine = engine_for("(int64[n] a) => (bool[n] y) { b = Mul(a, a) y = Greater(b, a) }", device)
    assert engine.run([np.array([2**16, 1, 3])])[0].tolist() == [True, False, True]


def test_optimisation_keeps_integer_division_as_written(device):
    text = "(int64[n] a, int64[n] b) => (int64[n] y) { q = Div(one, a) y = Mul(q, b) }"
    engine = engine_for(text, device, one=np.array(1))
    assert engine.run([np.array([2, 1]), np.array([8, 9])])[0].tolist() == [0, 9]


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_an_empty_sequence_cannot_end_the_process(device, op, gates):
    text = f"(float[t, n, 4] x) => (float[t, 1, n, 4] y) {{ y = {op}<hidden_size = 4>(x, w, w) }}"
    engine = engine_for(text, device, w=random(1, 4 * gates, 4))
    with pytest.raises(InputError, match="at least one step"):
        engine.run([random(0, 2, 4)])
    assert engine.run([random(2, 0, 4)])[0].shape == (2, 1, 0, 4)


def test_unique_rows_without_columns_cannot_end_the_process():
    engine = engine_for("(float[n, m] x) => (float[k, m] y) { y = Unique<axis = 0>(x) }")
    with pytest.raises(InputError, match="slices that are not empty"):
        engine.run([random(4, 0)])
    for shape in [(0, 4), (0, 0)]:
        assert engine.run([random(*shape)])[0].shape == shape


@pytest.mark.parametrize(
    ("text", "weights", "x"),
    [
        (
            "(float[n, 1, d, 4, 5] x) => (float[n, 2, e, 6, 7] y) { y = ConvTranspose(x, w) }",
            random(1, 2, 3, 3, 3),
            random(1, 1, 0, 4, 5),
        ),
        (
            "(float16[n, 1, m] x) => (float16[n, 1, m] y) { y = InstanceNormalization(x, w, w) }",
            np.float16([1]),
            np.ones((1, 1, 0), "float16"),
        ),
        (
            "(int64 x) => (float[1, a, b, 2] y) { s = Constant<value_int = 8>() "
            'y = STFT(w, s, "", x) }',
            random(1, 128, 1),
            np.array(0),
        ),
    ],
)
def test_other_inputs_that_crash_onnxruntime_are_refused(text, weights, x):
    with pytest.raises(InputError, match=r"not empty|size above 0|Only N can be zero"):
        engine_for(text, w=weights).run([x])


def test_ties_repeated_writes_and_nan_are_settled_as_on_the_cpu(device):
    if not device.on_host:
        pytest.skip("a GPU orders ties and NaN in its own way")
    text = """(float[n] x, int64[n] at) => (float[3] top, int64[3] order, float[n] y, float[n] z) {
        top, order = TopK(x, k)
        y = ScatterElements(x, at, x)
        z = Max(x, y)
    }"""
    engine, reference = (engine_for(text, on, k=np.array([3])) for on in (device, "cpu"))
    ties = np.resize(np.float32([1, 2, 2]), 50)
    for x in (ties, np.where(ties == 1, np.nan, ties)):
        for at in (np.arange(-50, 0)[::-1], np.arange(50) % 4):
            assert_matches(engine.run([x, at]), reference.run([x, at]))


@pytest.mark.parametrize("width", [46, 48])
def test_nearest_neighbours_are_those_of_the_cpu(device, width):
    text = """(float[1, 1, 1, n] x) => (float[1, 1, 1, 96] y) {
        y = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">
            (x, "", "", to)
    }"""
    engines = [engine_for(text, on, to=np.array([1, 1, 1, 96])) for on in (device, "cpu")]
    assert_matches(*(engine.run([random(1, 1, 1, width)]) for engine in engines))


def test_a_failed_allocation_harms_only_its_call(device):
    text = "(float[1] x, int64[3] sizes) => (float[a, b, c] y) { y = Expand(x, sizes) }"
    engine = engine_for(text, device)
    for size in (2**16, 2**23):
        with pytest.raises(TooLargeError, match="more memory"):
            engine.run([random(1), np.full(3, size)])
    assert engine.run([random(1), np.full(3, 2)])[0].shape == (2, 2, 2)


def test_cancelling_stops_an_endless_loop(device, monkeypatch):
    monkeypatch.setattr("jitserve_engines.backends.numeric_checks._COMPARISON_SECONDS", 0.05)
    monkeypatch.setattr("jitserve_engines.backends.numeric_checks._SECONDS", 0.05)
    engine, run = engine_for(ENDLESS, device), Run()
    threading.Timer(0.05, run.cancel).start()
    with pytest.raises(DeadlineError):
        engine.run([random(3)], run)
    with pytest.raises(DeadlineError):
        engine.run([random(3)], run)
    assert warm(engine, 0.05) is None


def test_clones_with_varied_shapes_match_serial_results_while_scratch_is_dropped(device):
    weights = random(64, 64)
    engine = engine_for(LINEAR, device, w=weights)
    clones = [engine, engine.clone(), engine.clone()]

    def call(seed):
        x = random(1 + seed * 7 % 50, 64, seed=seed)
        if seed % 20 == 0:
            engine.drop_scratch()
        return x, clones[seed % 3].run([x], Run(all_cores=seed % 2 == 0))

    with ThreadPoolExecutor(16) as threads:
        for x, outputs in list(threads.map(call, range(400))):
            assert_matches(outputs, [x @ weights])


def test_outputs_belong_to_the_caller(device):
    text = "(float[n] x) => (float[1024] y, float[n] z) { y = Identity(w) z = Identity(x) }"
    engine, x = engine_for(text, device, w=random(1024)), random(3)
    for output in engine.run([x]):
        output[:] = 0
    assert_matches(engine.run([x]), [random(1024), random(3)])


def test_unused_scalar_and_strided_inputs_are_accepted(device):
    text = "(float[n] unused, float s, float[a, b] x) => (float[a, b] y) { y = Mul(x, s) }"
    x = random(3, 4).T
    outputs = engine_for(text, device).run([random(1), np.array(2, "float32"), x])
    assert_matches(outputs, [2 * x])


def test_heavy_calls_on_all_cores_give_the_same_answers(device):
    weights, x = random(64, 64), random(20_000, 64)
    engine = engine_for(LINEAR, device, w=weights)
    for _ in range(5):
        assert_matches(engine.run([x], Run(all_cores=True)), [x @ weights])
    assert not device.on_host or (engine._multithreaded.opened is not None) == (device.cores > 1)


def test_a_busy_servers_runs_start_no_threads():
    engine = engine_for(LINEAR, w=random(64, 64))
    for run in [None, *(Run(all_cores=False) for _ in range(4))]:
        engine.run([random(20_000, 64)], run)
    assert engine._multithreaded.opened is None
