"""Short forms of what benchmarks/memory.py measures."""

import ctypes
import gc
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from jitserve_engines.loading import load
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.memory import private_bytes, release_heap
from jitserve_engines.tensors.inventing import invent_inputs
from tests.engines.runtime.graphs import LINEAR, engine_for, random, save
from tests.layers import assert_matches
from tests.serving import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

M_MMAP_THRESHOLD = -3
HEAVY = {
    "MatMul": ("(float[n, 2048] x) => (float[n, 2048] y) { h = MatMul(x, w)", (2048, 2048)),
    "Conv": (
        "(float[n, 1024, 2, 2] x) => (float[n, 1024, 1, 1] y) { h = Conv(x, w)",
        (1024, 1024, 2, 2),
    ),
    "LSTM": (
        "(float[1, n, 1024] x) => (float[1, 1, n, 1024] y) { h = LSTM<hidden_size = 1024>(x, w, w)",
        (1, 4096, 1024),
    ),
}


def proportional_bytes():
    """PSS without the libraries, whose share changes as other processes come and go."""
    mappings = Path("/proc/self/smaps").read_text()
    stores = re.findall(r"\.store\n.*?\nPss: +(\d+)", mappings, re.DOTALL)
    private = emulated_private_bytes(mappings) if "qemu" in mappings else private_bytes()
    return private + (sum(map(int, stores)) << 10)


def emulated_private_bytes(mappings):
    """qemu's own heap and translated code are in `smaps`, but it leaves them out of `maps`."""
    ours = re.findall(r"^(\w+)-(\w+)", Path("/proc/self/maps").read_text(), re.MULTILINE)
    sizes = re.findall(r"^(\w+)-(\w+) .*?^Anonymous: +(\d+)", mappings, re.MULTILINE | re.DOTALL)
    return sum(
        int(size) << 10
        for start, end, size in sizes
        if any(int(start, 16) < int(b, 16) and int(a, 16) < int(end, 16) for a, b in ours)
    )


def in_a_fresh_process(check, *arguments):
    """In this one, memory that earlier tests left may be freed in the middle of a measurement."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(check, *arguments).result()


def use(layer):
    for engine in layer.engines.values():
        for all_cores in (False, True):
            engine.run(invent_inputs(engine.inputs), Run(all_cores))


@pytest.mark.slow
@pytest.mark.parametrize(
    "op", [pytest.param(op, marks=[pytest.mark.slow] * (op != "MatMul")) for op in HEAVY]
)
def test_functions_and_clones_hold_one_copy_of_the_weights(tmp_path, cache, op):
    start, shape = HEAVY[op]
    weights = random(*shape)
    for stem, activation in {"m": "Abs", "m.b": "Neg", "m.c": "Sin"}.items():
        save(tmp_path / f"{stem}.onnx", f"{start} y = {activation}(h) }}", w=weights)
    # They are saved here, or memory that saving had freed there could hide a second copy.
    in_a_fresh_process(assert_one_copy_of_the_weights, tmp_path, weights.nbytes)


def assert_one_copy_of_the_weights(tmp_path, nbytes):
    if "qemu" in Path("/proc/self/smaps").read_text():  # It gives back only what is unmapped.
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 64 << 10)
    use(load(save(tmp_path / "idle" / "m.onnx", LINEAR, w=random(64, 64))))  # Pages in libraries.
    gc.collect()
    release_heap()
    before = proportional_bytes()
    layer = load(tmp_path)
    use(layer)
    loaded = proportional_bytes()
    assert 0.5 * nbytes < loaded - before < 1.5 * nbytes
    clones = [layer.clone() for _ in range(7)]
    for clone in clones:
        use(clone)
    assert proportional_bytes() - loaded < 0.1 * nbytes


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("(float[n, 256] x) => (float[n, 256] y) { h = MatMul(x, w)", (256, 256)),
        ("(float[n, 128, 2, 2] x) => (float[n, 128, 1, 1] y) { h = Conv(x, w)", (128, 128, 2, 2)),
    ],
)
def test_functions_that_scale_one_weight_differently_still_share_it(tmp_path, cache, text, shape):
    weights, scales = random(*shape), {"a": 2, "b": 3, "c": 5}
    for name, k in scales.items():
        save(tmp_path / f"m.{name}.onnx", f"{text} y = Mul(h, k) }}", w=weights, k=np.float32(k))
    layer = load(tmp_path, prefix="m")
    (store,) = cache.iterdir()
    assert store.stat().st_size < 2.5 * weights.nbytes  # Once as saved, and once packed.
    inputs = invent_inputs(layer.function("a").inputs)
    assert_matches(*([layer.function(name)(*inputs)[0] / scales[name]] for name in "ac"))


@pytest.mark.slow
@pytest.mark.parametrize("all_cores", [False, True])
def test_dropping_scratch_gives_back_a_spike_even_from_the_first_run(all_cores):
    in_a_fresh_process(assert_a_spike_is_given_back, all_cores)


def assert_a_spike_is_given_back(all_cores):
    text = "(float[n] x) => (float[1] y) { a = Abs(x) b = Neg(a) c = Max(a, b) y = ReduceMax(c) }"
    engine, x = engine_for(text), random(1 << 23)
    release_heap()
    before = private_bytes()
    for _ in range(2):
        engine.run([x], Run(all_cores))
    assert private_bytes() - before > x.nbytes
    assert engine.scratch_bytes > x.nbytes
    engine.clone().drop_scratch()
    assert private_bytes() - before < x.nbytes / 4
    assert engine.scratch_bytes == 0


def test_dropping_a_layer_frees_its_threads_files_and_mappings(tmp_path, cache):
    def resources():
        mapped = Path("/proc/self/maps").read_text().count(str(cache))
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), mapped  # noqa: PTH208

    model, x = save(tmp_path / "m.onnx", LINEAR, w=random(64, 64)), random(40_000, 64)
    gc.collect()
    gc.disable()  # It must not take a collection.
    try:
        before = resources()
        for _ in range(3):
            layer = load(model)
            for _ in range(4):
                layer.clone().forward(x)
            assert resources()[2] > 0
            del layer
        # The kernel lists a thread for a moment after it has been joined.
        wait_until(lambda: all(now <= then for now, then in zip(resources(), before, strict=True)))
    finally:
        gc.enable()
