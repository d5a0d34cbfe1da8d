"""What the TensorRT provider is asked for, as a stand-in sees it."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from jitserve_engines.backends.gpu import libraries
from jitserve_engines.backends.gpu.providers import GPU_PROVIDERS
from jitserve_engines.errors import DeviceError
from jitserve_engines.loading import load
from tests.engines.runtime.graphs import LINEAR, engine_for, proto, random, save
from tests.gpu import stand_in

CUDA, TENSORRT = GPU_PROVIDERS["cuda"], GPU_PROVIDERS["tensorrt"]
# It needs 3 steps for its kernel, and has positions for 100.
TEXT = """(float[n, 1, t] x) => (float[n, 1, u] y) {
    steps = Shape<start = 2>(x)
    zero = Sub(steps, steps)
    known = Slice(positions, zero, steps)
    placed = Add(x, known)
    y = Conv(placed, kernel)
}"""
WEIGHTS = {"positions": random(100), "kernel": random(1, 1, 3)}


def profile(session):
    options = session.options[TENSORRT]
    return [options.get(f"trt_profile_{word}_shapes") for word in ("min", "opt", "max")]


def test_providers_get_the_devices_number_and_limit_and_no_tf32(opened, monkeypatch):
    monkeypatch.setenv("JITSERVE_GPU_MEMORY_MB", "1024")
    assert engine_for(LINEAR, "tensorrt:3", w=random(64, 64)).provider == TENSORRT
    tensorrt, cuda = opened[-1].options.values()
    assert tensorrt["device_id"] == cuda["device_id"] == 3
    assert tensorrt["trt_max_workspace_size"] == cuda["gpu_mem_limit"] == 1 << 30
    assert (cuda["use_tf32"], os.environ["NVIDIA_TF32_OVERRIDE"]) == (0, "0")


def test_the_profile_spans_shapes_that_the_function_accepts(opened):
    engine_for(TEXT, "tensorrt:0", **WEIGHTS)
    assert profile(opened[-1]) == ["x:1x1x3", "x:1x1x64", "x:64x1x64"]


def test_calls_outside_the_profile_go_to_cuda(opened):
    engine = engine_for(TEXT, "tensorrt:0", **WEIGHTS)
    for session in opened:
        session.shapes.clear()
    inside, outside = [(1, 1, 3), (64, 1, 64)], [(65, 1, 8), (1, 1, 65), (0, 1, 8)]
    for shape in inside + outside:
        engine.run([random(*shape)])
    assert [[each for (each,) in session.shapes] for session in opened] == [outside, inside]


def test_an_inputs_name_cannot_break_the_profile(opened, tmp_path):
    model = proto("(float[n] x, float[2] z) => (float[n] y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "input:0"
    onnx.save(model, tmp_path / "m.onnx")
    layer = load(tmp_path / "m.onnx", "tensorrt:0")
    assert profile(opened[-1])[2] == "jitserve.input.0:64"
    assert layer.forward([1], [0, 0])[0].tolist() == [-1]


@pytest.mark.parametrize(
    "text",
    [
        "(float[n] x) => (int64[1, m] y) { y = NonZero(x) }",
        "(float[n] x) => (float[n] y) { w = Cast<to = 11>(x) e = Exp(w) y = Cast<to = 1>(e) }",
    ],
)
def test_what_tensorrt_would_rebuild_for_or_round_is_left_to_cuda(opened, caplog, text):
    engine = engine_for(text, "tensorrt:0")
    assert (engine.provider, len(opened)) == (CUDA, 1)
    assert "CUDA runs function 'forward'" in caplog.text


class Building(stand_in.Session):
    """Writes an engine's file, and notes what it found in its place."""

    def __init__(self, function, graph, providers):
        super().__init__(function, graph, providers)
        self.found = None
        if self.options.get(TENSORRT, {}).get("trt_engine_cache_enable"):
            file = Path(self.options[TENSORRT]["trt_engine_cache_path"], "same_name.engine")
            self.found = file.read_bytes() if file.exists() else None
            file.write_bytes(b"built")


class InParts(Building):
    def __init__(self, function, graph, providers):
        super().__init__(function, graph, providers)
        if TENSORRT in self.options and profile(self)[0]:
            raise RuntimeError("Following input(s) has no associated shape profiles provided: u")


@pytest.mark.usefixtures("opened")
def test_a_built_engine_is_kept_for_the_same_weights_and_gpu_only(monkeypatch, tmp_path):
    opened = stand_in.install(monkeypatch, Building)

    def found(seed):
        load(save(tmp_path / "m.onnx", LINEAR, w=random(64, 64, seed=seed)), "tensorrt:0")
        return opened[-1].found

    assert [found(0), found(0), found(1)] == [None, b"built", None]
    assert profile(opened[1]) == profile(opened[3])
    monkeypatch.setattr(libraries, "tensorrt_fingerprint", lambda device: ["another GPU"])
    assert [found(0), found(0)] == [None, b"built"]
    for path in (tmp_path / "cache").glob("*.store"):
        path.write_bytes(path.read_bytes().replace(b"built", b"broke"))
    assert found(0) is None


@pytest.mark.usefixtures("opened")
def test_a_graph_that_is_taken_in_parts_is_built_at_load_by_running_it(monkeypatch, tmp_path):
    opened = stand_in.install(monkeypatch, InParts)
    for found in (None, b"built"):
        load(save(tmp_path / "m.onnx", TEXT, **WEIGHTS), "tensorrt:0")
        assert opened[-1].shapes[:2] == [[(1, 1, 3)], [(64, 1, 64)]]
        assert opened[-1].found == found


def test_a_least_size_that_tensorrt_refuses_is_raised(monkeypatch):
    class Strict(stand_in.Session):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            if TENSORRT in self.options and profile(self)[0] == "x:1x1x3":
                raise RuntimeError("TensorRT EP failed to create engine from network")

    opened = stand_in.install(monkeypatch, Strict)
    assert engine_for(TEXT, "tensorrt:0", **WEIGHTS).provider == TENSORRT
    assert profile(opened[-1]) == ["x:1x1x48", "x:1x1x64", "x:64x1x64"]


def test_a_gpu_that_gives_other_answers_is_refused(monkeypatch):
    class Wrong(stand_in.Session):
        def run(self, *arguments):
            return [np.negative(output) for output in super().run(*arguments)]

    stand_in.install(monkeypatch, Wrong)
    with pytest.raises(DeviceError, match="does not give the answers"):
        engine_for(LINEAR, "tensorrt:0", w=random(64, 64))
