"""What a kernel takes outside its arena is reserved before it runs."""

from contextlib import nullcontext

import numpy as np
import onnx
import pytest

import jitserve
from jitserve_engines.backends.onnxruntime import sessions
from jitserve_engines.runtime import ledger
from jitserve_engines.runtime.engine import Run
from tests.engines.runtime.graphs import engine_for, proto, random
from tests.heap_cases import CASES, Case, N, floats, given, texts


@pytest.fixture
def reserved(monkeypatch):
    """The sizes of the reservations for the heap. The arena's are larger."""
    sizes = []

    def reserve_if_free(nbytes):
        sizes.extend([nbytes] if 0 < nbytes < 1 << 40 else [])
        return ledger.Reservation(nbytes)

    monkeypatch.setattr(ledger, "reserve_if_free", reserve_if_free)
    return sizes


def engine_of(case, folder):
    onnx.save(case.model(), folder / "model.onnx")
    return jitserve.load(folder / "model.onnx").function("forward").engine


def run(engine, case):
    return engine.run(list(case.feed().values()), Run())[0]


@pytest.mark.parametrize("name", CASES)
def test_a_run_reserves_for_the_heap_and_gives_the_same_answer(name, reserved, tmp_path):
    case = CASES[name]
    engine = engine_of(case, tmp_path)
    reserved.clear()
    plain = sessions.run_once(case.model().SerializeToString(), case.feed())
    np.testing.assert_array_equal(run(engine, case), plain[0])
    assert max(reserved) > ledger.TRIFLE_BYTES


@pytest.mark.parametrize(
    "case",
    [
        Case("NonZero", [lambda: np.eye(1024, dtype=bool)]),
        Case("NonZero", [floats(0, 3)]),
        Case("TopK", [floats(N), given([5])], results=2),
        Case("Tile", [lambda: np.array(["a" * 100_000, *"b" * 1000], object), given([2])]),
    ],
)
def test_large_inputs_that_need_little_reserve_nothing(case, reserved, tmp_path):
    engine = engine_of(case, tmp_path)
    reserved.clear()
    run(engine, case)
    assert not reserved


def test_the_copies_of_many_short_strings_are_reserved(monkeypatch, tmp_path):
    case, sizes = Case("Identity", [texts("", N // 8)]), []
    engine = engine_of(case, tmp_path)
    monkeypatch.setattr(ledger, "reserve", lambda n, *_, **__: sizes.append(n) or nullcontext())
    run(engine, case)
    assert max(sizes) > 64 * N // 8


def has_checks(text, **weights):
    return bool(engine_for(text, **weights)._heap_names)


ATTENTION = """(float[b, s, 64] x) => (float[b, s, m] y) {
    split = Constant<value = int64[4] {0, 0, -1, HEAD}>()
    joined = Constant<value = int64[3] {0, 0, 64}>()
    projected = MatMul(x, w)
    heads = Reshape(projected, split)
    q = Transpose<perm = [0, 2, 1, 3]>(heads)
    k = Transpose<perm = [0, 2, 3, 1]>(heads)
    scores = MatMul(q, k)
    mixed = MatMul(scores, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    tokens = Reshape(back, joined)
    y = MatMul(tokens, wide)
}"""


@pytest.mark.parametrize(
    ("head", "wide", "expected"), [(16, 256, False), (16, 8, True), (1, 256, True)]
)
def test_attention_pays_for_a_check_only_if_its_heads_are_many_for_its_width(head, wide, expected):
    text = ATTENTION.replace("HEAD", str(head))
    assert has_checks(text, w=random(64, 64), wide=random(64, wide)) == expected


@pytest.mark.parametrize(("channels", "expected"), [(24, False), (1, True)])
@pytest.mark.parametrize(
    "nodes",
    [
        'k = Constant<value = float[4] {1, 1, 2, 2}>() y = Resize(x, "", k)',
        "y = ArgMax<axis = 1>(x)",
    ],
)
def test_many_channels_need_no_check(nodes, channels, expected):
    result = "int64" if "ArgMax" in nodes else "float"
    text = f"(float[n, {channels}, h, w] x) => ({result}[n, c, p, q] y) {{ {nodes} }}"
    assert has_checks(text) == expected


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (8, "y, order = TopK<k = 30000>(x)"),
        (9, "found = NonZero(x) places = Squeeze<axes = [0]>(found) y = Scatter(x, places, x)"),
        (10, "scales = Constant<value = float[1] {2}>() y = Resize(x, scales)"),
        (11, "y = Unique(x)"),
    ],
)
def test_early_opsets_get_the_same_check(opset, nodes, reserved, tmp_path):
    text = f"(float[n] x) => (float[m] y) {{ {nodes} }}"
    model, x = proto(text, opset), np.arange(N, dtype="float32") % 1000 + 1
    onnx.save(model, tmp_path / "model.onnx")
    function = jitserve.load(tmp_path / "model.onnx").function("forward")
    reserved.clear()
    plain = sessions.run_once(model.SerializeToString(), {"x": x})
    np.testing.assert_array_equal(function(x), plain)
    assert max(reserved) > ledger.TRIFLE_BYTES
