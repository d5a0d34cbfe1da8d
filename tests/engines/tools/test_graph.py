"""The public graph builder."""

import numpy as np
import onnx
import pytest

import jitserve
from tests.layers import LAYERS, assert_matches

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.normal(size=(32, 32)).astype("float32")
X = RANDOM.normal(size=(5, 32)).astype("float32")
Y = np.maximum(X @ WEIGHT + 1, 0)


def dense(name="forward"):
    g = jitserve.Graph(name)
    x = g.input("x", "float32", [-1, 32])
    g.output("y", g.op("Relu", g.op("MatMul", x, WEIGHT, name="fc") + 1))
    return g


@pytest.mark.parametrize("device", ["cpu", "cpu:1", "openvino"])
def test_clones_of_a_built_engine_execute_blocking_or_as_futures(device):
    engine = dense().freeze().optimize(device)
    assert engine.device == device
    assert_matches(engine.execute(x=X), [Y])
    inputs = X.copy()
    futures = [engine.clone().execute(inputs, wait=False) for _ in range(4)]
    inputs[:] = 0
    for future in futures:
        assert_matches(future.result(), [Y])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: g.op("MatMul", x, WEIGHT[:3], name="fc"), "op 'fc': MatMul does not take"),
        (lambda g, x: g.op("Softmaxx", x, name="top"), "op 'top': Softmaxx is not an op"),
        (lambda g, x: g.op("Softmax", x, dim=1, name="top"), "op 'top': .* no attribute 'dim'"),
        (lambda g, x: g.op("Concat", x, x, name="join"), "op 'join': Concat .*axis"),
        (lambda g, x: g.op("Add", x, "one", name="plus"), "op 'plus'"),
        (lambda g, x: g.op("Add", x, name="plus"), "op 'plus'"),
        (lambda g, x: x + g.cast(x, "int64"), "Add does not take"),
        (lambda g, x: x + jitserve.Graph().input("x", "float32", []), "another graph"),
        (lambda g, x: g.input("z", "float33", [1]), "input 'z'"),
        (lambda g, x: x.set_shape(["rows", 32]), "expected one like"),
        (lambda g, x: g.output("x", x), "output 'x': another input or output"),
        (lambda g, x: g.output("y", X), "output 'y': .* expected a tensor"),
        (lambda g, x: g.freeze(), "no outputs"),
        (lambda g, x: (g.output("y", g.input("z", "int64")), g.freeze()), "'z' has no valid shape"),
    ],
)
def test_a_mistake_is_reported_with_its_place(mistake, message):
    g = jitserve.Graph()
    with pytest.raises(jitserve.GraphError, match=message):
        mistake(g, g.input("x", "float32", [-1, 32]))


def test_a_shape_that_is_set_late_is_checked_and_carried_through():
    def late(shape):
        g = jitserve.Graph()
        x = g.input("x", "float32")
        g.output("y", g.op("MatMul", -x, WEIGHT, name="fc"))
        x.set_shape(shape)
        return g.optimize()

    assert late([None, 32]).outputs[0].shape == (-1, 32)
    with pytest.raises(jitserve.GraphError, match="op 'fc'"):
        late([-1, 31])


def test_a_failure_at_run_time_names_the_op():
    g = jitserve.Graph()
    g.output("rows", g.op("Gather", WEIGHT, g.input("ids", "int64", [-1]), name="table"))
    with pytest.raises(jitserve.InputError, match=r"op 'table' \(Gather\)"):
        g.optimize().execute([32], wait=False).result()


def test_a_frozen_graph_cannot_change():
    g, weight = jitserve.Graph(), WEIGHT.copy()
    x = g.input("x", "float32", [-1, 32])
    g.output("y", x @ weight)
    g.freeze()
    weight[:] = 0
    changes = [lambda: x + 1, lambda: g.output("z", x), lambda: g.input("z", "int64", [])]
    for change in [*changes, lambda: x.set_shape([1, 32]), lambda: g.with_shape(x, None)]:
        with pytest.raises(jitserve.GraphError, match="frozen"):
            change()
    for _ in range(2):
        assert_matches(g.optimize().execute(X), [X @ WEIGHT])


def test_branches_and_loops_can_be_built():
    g = jitserve.Graph()
    n = g.input("n", "int64", [])
    (power,) = g.loop(n, [g.constant(1)], lambda step, value: [value * 2])
    g.output("y", *g.if_(power > 10, lambda: [-power], lambda: [power]))
    assert [g.optimize().execute(n)[0] for n in (3, 4)] == [8, -16]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_graph_compiles_in_a_lower_precision_within_the_tolerance(precision):
    engine = dense().optimize(precision=precision, samples=[[X]], tolerance=0.05)
    (y,) = engine.execute(X)
    assert y.dtype == Y.dtype and 1e-5 < np.linalg.norm(y - Y) / np.linalg.norm(Y) < 0.05
    with pytest.raises(jitserve.ToleranceError):
        dense().optimize(precision=precision, samples=[{"x": X}], tolerance=1e-6)


def test_a_saved_engine_is_served_and_batches(serve, tmp_path):
    dense("score").optimize().save(tmp_path / "built")
    server = serve(tmp_path / "built")
    assert_matches(server.call("built", "score", X), [Y])
    assert server.get("/v1/models/built").json()["functions"]["score"]["batching"]["enabled"]


def test_a_layer_with_a_built_engine_moves_and_is_saved_under_its_own_names(tmp_path):
    layer = jitserve.load(LAYERS / "paddle3/multi_combined")
    infer = layer.function("infer")
    (given,), (result,) = infer.inputs, infer.outputs
    g = jitserve.Graph()
    x = g.input(result.name, given.dtype, given.shape)  # The names cross on purpose.
    weight = np.ones((given.shape[-1], result.shape[-1]), "float32")
    g.output(given.name, x @ weight)
    layer.set_engine("infer", g.optimize())
    for file in jitserve.export(layer.to("openvino"), tmp_path):
        if file.suffix == ".onnx":
            onnx.checker.check_model(file, full_check=True)
    again = jitserve.load(tmp_path)
    assert repr(again) == repr(layer) and again.attributes == layer.attributes
    x = X[:, : given.shape[-1]]
    assert_matches(again.function("infer")(**{given.name: x}), [x @ weight])
