"""What `cpu` refuses, a GPU refuses too, though its kernels check nothing."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from jitserve_engines.backends.gpu import checks
from jitserve_engines.backends.gpu.providers import ASSERTING_OP
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.errors import InputError
from jitserve_engines.graph import GraphBuilder
from jitserve_engines.loading import load
from tests.engines.runtime.graphs import engine_for, proto, random, save
from tests.layers import assert_matches

TABLE = {"w": random(10, 4)}
LOOKUP = "(int64[n] ids) => (float[n, 4] y) { y = Gather(w, ids) }"
LOOKUPS = {
    "Gather": (LOOKUP, (2,)),
    "GatherND": ("(int64[n, 1] ids) => (float[n, 4] y) { y = GatherND(w, ids) }", (2, 1)),
    "GatherElements": (
        "(int64[n, 1] ids) => (float[n, 1] y) { y = GatherElements(w, ids) }",
        (2, 1),
    ),
    "ScatterND": (
        "(int64[n, 1] ids) => (float[10, 4] y) { u = GatherND(w, two) y = ScatterND(w, ids, u) }",
        (2, 1),
    ),
    "ScatterElements": (
        """(int64[n, 1] ids) => (float[10, 4] y) {
            u = Cast<to = 1>(ids)
            y = ScatterElements<reduction = "add">(w, ids, u)
        }""",
        (2, 1),
    ),
    "in a branch": (
        """(int64[n] ids) => (float[n, 4] y) {
            count = Size(ids)
            some = Cast<to = 9>(count)
            y = If(some) <
                then_branch = a () => (float[n, 4] found) { found = Gather(w, ids) },
                else_branch = b () => (float[m, 4] all) { all = Identity(w) }
            >
        }""",
        (2,),
    ),
    "in a loop": (
        """(int64[n] ids) => (float[n, 4] y) {
            count = Size(ids)
            y = Loop(count, "") <body = b (int64 i, bool going) => (bool on, float[4] row) {
                on = Identity(going)
                id = Gather(ids, i)
                row = Gather(w, id)
            }>
        }""",
        (2,),
    ),
    "in a table of unknown size": (
        """(int64[n, 1] ids) => (float[n, 4] y) {
            count = Shape<end = 1>(ids)
            five = Constant<value = int64[1] {5}>()
            stop = Mul(count, five)
            start = Sub(five, five)
            table = Slice(w, start, stop)
            y = GatherND(table, ids)
        }""",
        (2, 1),
    ),
}


def refusal(engine, *inputs):
    with pytest.raises(InputError) as caught:
        engine.run(inputs)
    return str(caught.value)


def assert_refused_as_on_the_cpu(on_gpu, on_cpu, *inputs):
    assert "inside their tables" in refusal(on_gpu.without_fallback(), *inputs)
    assert refusal(on_gpu, *inputs) == refusal(on_cpu, *inputs)


@pytest.mark.parametrize("kind", LOOKUPS)
def test_an_index_outside_its_table_gets_the_error_of_the_cpu(opened, kind):
    text, shape = LOOKUPS[kind]
    weights = TABLE | {"two": np.array([[3], [4]])}
    on_gpu, on_cpu = (engine_for(text, device, **weights) for device in ("cuda:0", "cpu"))
    for bad in (10, -11, 2**32, -(2**63)):
        assert_refused_as_on_the_cpu(on_gpu, on_cpu, np.reshape([1, bad], shape))
    good = [np.reshape([9, -10], shape)]
    assert_matches(on_gpu.without_fallback().run(good), on_cpu.run(good))


def test_without_the_checks_the_stand_in_takes_any_index(opened, monkeypatch):
    monkeypatch.setattr(
        checks, "checked", lambda graph: ir.from_proto(onnx.load_from_string(graph))
    )
    assert engine_for(LOOKUP, "cuda:0", **TABLE).run([np.array([10])])[0].shape == (1, 4)


@pytest.mark.parametrize("opset", [7, 11])
def test_a_file_of_an_old_opset_is_checked_too(opened, opset):
    model = ir.from_proto(proto(LOOKUP, opset, **TABLE))
    on_gpu, on_cpu = (compile_model(model, device) for device in ("cuda:0", "cpu"))
    assert_refused_as_on_the_cpu(on_gpu, on_cpu, np.array([10]))


@pytest.mark.parametrize("kind", ["int32", "int64", "uint8", "int16", "uint64"])
@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_an_integer_divisor_of_zero_gets_the_error_of_the_cpu(opened, op, kind):
    text = f"({kind}[n] a, {kind}[n] b) => ({kind}[n] y) {{ y = {op}(a, b) }}"
    on_gpu, on_cpu = engine_for(text, "cuda:0"), engine_for(text)
    assert_refused_as_on_the_cpu(on_gpu, on_cpu, np.array([7, 7], kind), np.array([2, 0], kind))


def test_a_lowerings_requirement_fails_with_its_own_sentence(opened):
    g = GraphBuilder()
    x = g.input("x", "float32", [-1])
    g.output("y", g.require(x, x > 0, "x above zero"))
    model = g.model()
    on_gpu, on_cpu = (compile_model(model, device) for device in ("cuda:0", "cpu"))
    assert_refused_as_on_the_cpu(on_gpu, on_cpu, np.array([1, -1], "float32"))
    assert refusal(on_gpu, np.zeros(1, "float32")).startswith("expected x above zero")


def test_a_guard_fails_before_the_op_that_would_end_the_process(opened):
    text = "(float[n, m] x) => (float[k, m] y) { y = Unique<axis = 0>(x) }"
    assert_refused_as_on_the_cpu(engine_for(text, "cuda:0"), engine_for(text), random(2, 0))


def test_lengths_and_labels_are_checked(opened):
    reverse = "(float[t, 2] x, int64[2] n) => (float[t, 2] y) { y = ReverseSequence(x, n) }"
    loss = """(float[2, c] x, int64[2] n) => (float y) {
        y = NegativeLogLikelihoodLoss<ignore_index = 99>(x, n)
    }"""
    for text, x, good in ((reverse, random(3, 2), [1, 3]), (loss, random(2, 4), [3, 99])):
        on_gpu, on_cpu = engine_for(text, "cuda:0"), engine_for(text)
        assert_refused_as_on_the_cpu(on_gpu, on_cpu, x, np.array([1, 4]))
        inputs = [x, np.array(good)]
        assert_matches(on_gpu.without_fallback().run(inputs), on_cpu.run(inputs))


@pytest.mark.parametrize(("op", "opset"), [("ScatterElements", 20), ("Scatter", 10)])
def test_the_cpu_settles_two_writes_to_one_place(opened, op, opset):
    text = f"(int64[3] at, float[3] x) => (float[3] y) {{ y = {op}(w, at, x) }}"
    engine = engine_for(text, "cuda:0", opset=opset, w=np.zeros(3, "float32"))
    inputs = np.array([1, 1, 2]), np.array([5, 6, 7], "float32")
    refusal(engine.without_fallback(), *inputs)
    assert engine.run(inputs)[0].tolist() == [0, 6, 7]


def test_lookups_in_the_main_graph_share_one_assertion_at_its_end():
    text = "(int64[n] a, int64[n] b) => (float[n, 4] y) { u = Gather(w, a) v = Gather(w, b) "
    model = proto(text + "y = Add(u, v) }", **TABLE)
    nodes = list(checks.checked(model.SerializeToString()).graph)
    kinds = [node.op_type for node in nodes]
    assert kinds.count(ASSERTING_OP) == 1
    assert kinds.index(ASSERTING_OP) > [node.outputs[0].name for node in nodes].index("y")


def test_a_graph_that_looks_nothing_up_gets_no_new_ops():
    text = "(float[n, 3] x) => (int64 y) { s = Shape(x) y = Gather(s, last) }"
    model = checks.checked(proto(text, last=np.array(-1)).SerializeToString())
    assert len(model.graph) == 2


def test_a_second_load_reads_the_checked_graph_from_the_cache(opened, tmp_path, monkeypatch):
    model = save(tmp_path / "m.onnx", LOOKUP, **TABLE)
    load(model, "cuda:0")
    monkeypatch.delattr(checks, "checked")
    assert "Gather" in refusal(load(model, "cuda:0").engines["forward"], np.array([10]))
