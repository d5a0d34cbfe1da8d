"""An optimisation that would change a function is left out, and only that one."""

import errno
import logging

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from jitserve_engines.backends.onnxruntime import optimisers, sessions
from jitserve_engines.backends.registry import as_device
from jitserve_engines.compiler import compiling, equivalence
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.compiler.equivalence.search import culprits
from jitserve_engines.compiler.passes import rewrite
from jitserve_engines.errors import InputError
from jitserve_engines.loading import load
from jitserve_engines.runtime.engine import Run
from jitserve_engines.storage.store import Store
from tests.engines.equivalence.forms import checked, kernels, model_of, reference
from tests.engines.runtime.graphs import random
from tests.layers import assert_matches

CUBE = {"x": random(4, 4, 4)}
NORM_WEIGHTS = {"two": 2.0, "eps": 1e-5, "g": random(4, seed=1), "b": random(4, seed=2)}
RMS = """s = Pow(x, two)  v = ReduceMean<axes = [-1]>(s)  e = Add(v, eps)  r = Sqrt(e)
    n = Div(x, r)  y = Mul(n, g)"""
NORM = """m = ReduceMean<axes = [-1]>(x)  c = Sub(x, m)  s = Pow(c, two)
    v = ReduceMean<axes = [-1]>(s)  e = Add(v, eps)  r = Sqrt(e)  n = Div(c, r)
    t = Mul(n, g)  y = Add(t, b)"""
BOTH_NORMS = {"LayerNormFusion", "SimplifiedLayerNormFusion"}
CLIPPED = ("r = Relu(x)  y = Clip(r, low)", {"x": np.float64([-2, 3])}, {"low": np.float64(-1)})

# What the comparison finds, and the optimisers that must be off afterwards.
SEEN = {
    "load_fails": (*CLIPPED, {"FuseReluClip"}),
    "scale_widens": (RMS, {"x": random(3, 1)}, NORM_WEIGHTS, {"SimplifiedLayerNormFusion"}),
    "another_fusion_steps_in": (NORM, {"x": random(3, 1)}, NORM_WEIGHTS, BOTH_NORMS),
    "padded_weights": (
        "p = Pad(w, pads)  y = Conv(x, p)",
        {"x": random(1, 2, 5, 5), "w": random(2, 2, 1, 1)},
        {"pads": [0, 0, 1, 1, 0, 0, 1, 1]},
        {"Pad_Fusion"},
    ),
}
# Wrong values without an error. These must be right in a branch that no trial takes, too.
UNSEEN = {
    "fourth_power": (NORM, CUBE, {**NORM_WEIGHTS, "two": 4.0}),
    "mean_minus_x": (NORM.replace("Sub(x, m)", "Sub(m, x)"), CUBE, NORM_WEIGHTS),
    "divided_the_other_way": (NORM.replace("Div(c, r)", "Div(r, c)"), CUBE, NORM_WEIGHTS),
    "mean_drops_its_axis": (RMS.replace("[-1]", "[-1], keepdims = 0"), CUBE, NORM_WEIGHTS),
    "norm_over_two_axes": (
        "a = Add(x, z)  y = LayerNormalization<axis = 1>(a, g, b)",
        {**CUBE, "z": random(4, 4, 4, seed=1)},
        NORM_WEIGHTS,
    ),
    "transposed_times_vector": (
        "t = Transpose(x)  y = MatMul(t, z)",
        {"x": random(3, 3), "z": random(3)},
        {},
    ),
    "relu_as_a_bound": (
        "r = Relu(z)  y = Clip(x, low, r)",
        {"x": random(9), "z": np.array(-1, "float32")},
        {"low": -3.0},
    ),
    "scale_prevents_overflow": (
        "a = Mul(x, k)  y = MatMul(a, z)",
        {"x": 1e30 * random(2, 3), "z": 1e10 * random(3, 2)},
        {"k": 1e-30},
    ),
    "range_across_zero": (
        "r = Range(low, high, one)  y = Gather(x, r)",
        {"x": random(5, 2), "low": np.array(-2)},
        {"high": 2, "one": 1},
    ),
    "nearly_one": (
        "a = Neg(x)  m = Mul(a, k)  s = Add(m, x)  y = Div(s, tiny)",
        {"x": np.float64([1, 2])},
        {"k": np.float64(1 + 1e-9), "tiny": np.float64(1e-9)},
    ),
    "negative_zero": (
        "a = Neg(x)  s = Add(a, zero)  y = Reciprocal(s)",
        {"x": np.float32([0])},
        {"zero": 0.0},
    ),
}


@pytest.mark.parametrize("name", SEEN)
def test_only_the_guilty_optimisers_are_left_out_and_logged(name, caplog):
    *case, guilty = SEEN[name]
    assert set(checked(*case, opset=14).compiled.disabled) == guilty
    assert all(each in caplog.text for each in guilty)


@pytest.mark.parametrize("name", UNSEEN)
def test_known_misreadings_need_no_trial(name):
    body, inputs, weights = UNSEEN[name]
    inner = body.replace("y = ", "rare = ")
    branches = f"then_branch = a () => (rare) {{ {inner} }}, else_branch = b () => (usual) {{"
    body = f"is_rare = Equal(key, magic)  y = If(is_rare) <{branches} usual = Identity(x) }}>"
    checked(body, {**inputs, "key": np.array(77)}, {**weights, "magic": 77})


def test_a_sound_fusion_stays(caplog):
    assert kernels(checked(RMS, CUBE, NORM_WEIGHTS)) == ["SimplifiedLayerNormalization"]
    assert not caplog.records


def test_a_dynamic_axis_is_tried_at_size_one():
    engine = checked(RMS, CUBE, NORM_WEIGHTS, dynamic=True)
    assert engine.compiled.disabled == ("SimplifiedLayerNormFusion",)


def test_rounding_that_a_function_magnifies_is_no_fault():
    body = "c = Conv(x, w)  m = Mul(c, large)  s = Sin(m)  y = ArgMax<axis = 1>(s)"
    model = model_of(body, {"x": random(1, 32, 8, 8)}, {"w": random(32, 32, 3, 3), "large": 1e5})
    assert compile_model(ir.from_proto(model)).compiled.notes == ()


def test_fragile_fusions_are_off_where_no_trial_runs():
    body = RMS.replace("y = ", "u = ") + "  y = Reshape(u, sizes)"
    engine = checked(body, {"x": random(35, 1), "sizes": np.array([20, 7])}, NORM_WEIGHTS)
    assert set(engine.compiled.disabled) == set(optimisers.FRAGILE)


def test_a_guilty_rewrite_of_ours_is_undone(monkeypatch, caplog):
    def drop_abs(editor, node):  # Right only for positive values.
        if node.op_type == "Abs":
            editor.replace(node.outputs[0], node.inputs[0])

    rewrites = (drop_abs, *rewrite.REWRITES)
    monkeypatch.setattr(equivalence, "REWRITES", rewrites)
    monkeypatch.setattr(compiling, "rewrite", lambda model: rewrite.rewrite(model, rewrites))
    body = "a = Abs(x)  p = MatMul(a, w)  y = Mul(p, b)"
    engine = checked(body, {"x": random(2, 64)}, {"w": random(64, 64), "b": random(64)})
    assert "without the rewrite drop_abs, with which it changes an output's values" in caplog.text
    assert kernels(engine) == ["Abs", "MatMul"]


def test_an_unknown_optimiser_costs_all_of_them(monkeypatch):
    monkeypatch.setattr(optimisers, "SUSPECTS", ("ConstantFolding",))
    assert checked(*CLIPPED).compiled.is_plain


@pytest.fixture
def clipped(tmp_path, monkeypatch):
    monkeypatch.setenv("JITSERVE_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(model_of(*CLIPPED), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_warm_start_keeps_the_verdict_and_logs_it(clipped, monkeypatch, caplog):
    load(clipped)
    caplog.clear()
    monkeypatch.delattr(compiling, "compile_layer")
    layer = load(clipped)
    assert "runs without onnxruntime's FuseReluClip, with which it fails to load" in caplog.text
    assert layer.forward(np.float64([-2, 3]))[0].tolist() == [0, 3]
    compiled = layer.engines["forward"].compiled
    graph = compiled.store.read(compiled.portable)
    elsewhere = sessions.open_with_providers(compiled, graph, [sessions.CPU_PROVIDER])
    assert elsewhere.run(None, CLIPPED[1])[0].tolist() == [0, 3]


def test_the_verdict_holds_for_every_session_of_a_store_in_memory(clipped, monkeypatch, tmp_path):
    append = Store._append

    def refuse_disks(store, data):
        if not store.in_memory:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(store, data)

    monkeypatch.setattr(Store, "_append", refuse_disks)
    compiled = load(clipped).engines["forward"].compiled
    assert compiled.optimised is None
    wide = sessions.open_session(compiled, as_device("cpu"), threads=2)
    for session in (wide, sessions.open_profiled(compiled, tmp_path / "profile")):
        assert session.run(None, CLIPPED[1])[0].tolist() == [0, 3]


@pytest.mark.parametrize("run", [lambda: None, Run])
def test_a_call_that_only_a_fused_kernel_refuses_is_answered(run, caplog):
    # Invented inputs never leave just one column.
    body = f"""is_large = Greater(given, ten)  start = Where(is_large, given, usual)
        x = Slice(wide, start, end, last)  {RMS}"""
    inputs = {"wide": random(2, 20), "given": np.array([19])}
    weights = {**NORM_WEIGHTS, "ten": [10], "usual": [16], "end": [20], "last": [-1]}
    model = model_of(body, inputs, weights)
    engine = compile_model(ir.from_proto(model))
    assert "SimplifiedLayerNormalization" in kernels(engine)
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            assert_matches(engine.run(list(inputs.values()), run()), reference(model, inputs))
    assert caplog.text.count("only the optimised graph refuses") == 1
    with pytest.raises(InputError, match=r"^Mul cannot take"):  # An op that the file has.
        engine.run([inputs["wide"], np.array([17])], run())


@pytest.mark.parametrize("guilty", [{0}, {40}, {3, 4}, {0, 17, 40}])
def test_the_search_finds_all_culprits_and_no_others(guilty):
    assert set(culprits(tuple(range(41)), lambda off: guilty <= set(off))) == guilty
