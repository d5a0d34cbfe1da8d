"""What keeps a load's peak low must leave its answers as they are."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from jitserve_engines.corrections import column_blocks
from jitserve_engines.errors import InputError
from jitserve_engines.loading import load
from jitserve_engines.runtime.memory import limit_idle_heap
from tests.engines.runtime.graphs import LINEAR, engine_for, proto, random, save
from tests.engines.runtime.test_memory import in_a_fresh_process

ROWS, COLUMNS = 300, 700
X, Y = f"(float[n, {ROWS}] x)", f"(float[n, {COLUMNS}] y)"
BRANCH = f"b () => (float[n, {COLUMNS}] z) {{ z = MatMul(x, w) }}"
PRODUCTS = {
    "matrix": (f"{X} => {Y} {{ y = MatMul(x, w) }}", 1),
    "vector": (f"(float[{ROWS}] x) => (float[{COLUMNS}] y) {{ y = MatMul(x, w) }}", 1),
    "batch": (f"(float[2, n, {ROWS}] x) => (float[2, n, {COLUMNS}] y) {{ y = MatMul(x, w) }}", 1),
    "bias": (f"{X} => {Y} {{ y = Gemm<alpha = 0.5, beta = 2.0>(x, w, bias) }}", 1),
    "transposed": (f"{X} => {Y} {{ y = Gemm<transB = 1>(x, wt, bias) }}", 1),
    "one bias for all": (f"{X} => {Y} {{ y = Gemm(x, w, one) }}", 0),
    "used twice": (f"{X} => {Y} {{ h = MatMul(x, w) s = ReduceMin(w) y = Max(h, s) }}", 1),
    "in branches": (
        f"""{X} => {Y} {{ s = Size(x) c = Cast<to = 9>(s)
        y = If(c) <then_branch = {BRANCH}, else_branch = {BRANCH}> }}""",
        2,
    ),
}


@pytest.mark.parametrize("form", PRODUCTS)
def test_a_product_in_blocks_gives_the_same_answers(monkeypatch, form):
    text, products = PRODUCTS[form]
    weights = {"w": random(ROWS, COLUMNS), "wt": random(COLUMNS, ROWS), "bias": random(COLUMNS)}
    whole = engine_for(text, **weights, one=random(1))
    monkeypatch.setattr(column_blocks, "LARGEST_BYTES", 4 * ROWS * 600)
    joined, join = [], column_blocks._become_concat
    monkeypatch.setattr(column_blocks, "_become_concat", lambda *a: joined.append(join(*a)))
    divided = engine_for(text, **weights, one=random(1))
    assert len(joined) == products
    for rows in (0, 1, 5):
        x = random(*(rows if size < 0 else size for size in whole.inputs[0].shape))
        np.testing.assert_array_equal(divided.run([x])[0], whole.run([x])[0], strict=True)


def test_a_product_in_blocks_refuses_another_size_in_the_same_words(monkeypatch):
    def refusal():
        text = "(float[n, m] x) => (float[n, k] y) { y = MatMul(x, w) }"
        with pytest.raises(InputError) as caught:
            engine_for(text, w=random(ROWS, COLUMNS)).run([random(2, 5)])
        return str(caught.value)

    whole = refusal()
    monkeypatch.setattr(column_blocks, "LARGEST_BYTES", 4 * ROWS * 600)
    assert refusal() == whole


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("as_constant", [False, True])
def test_a_load_never_holds_much_more_than_twice_the_weights(tmp_path, cache, as_constant):
    in_a_fresh_process(assert_a_low_peak, tmp_path, as_constant)


def assert_a_low_peak(folder, as_constant):
    limit_idle_heap()
    weights, x = random(4000, 4000), random(1, 4000)
    model = proto("(float[n, 4000] x) => (float[n, 4000] y) { y = MatMul(x, w) }", w=weights)
    if as_constant:
        node = onnx.helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
        model.graph.node.insert(0, node)
    onnx.save(model, folder / "m.onnx")
    load(save(folder / "idle" / "m.onnx", LINEAR, w=random(64, 64)))  # Pages in libraries.
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before = peak_bytes()
    layer = load(folder / "m.onnx")
    assert peak_bytes() - before < 2.3 * weights.nbytes
    np.testing.assert_allclose(layer.forward(x)[0], x @ weights, atol=1e-3)


def peak_bytes():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10
