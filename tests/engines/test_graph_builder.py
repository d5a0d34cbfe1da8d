import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from jitserve_engines.errors import GraphError
from jitserve_engines.graph import GraphBuilder


def run(g, results, **feeds):
    for n, tensor in enumerate(results):
        g.output(f"y{n}", tensor)
    session = onnxruntime.InferenceSession(ir.to_proto(g.model()).SerializeToString())
    return session.run(None, feeds)


def test_fixed_sizes_survive_a_shape_with_dynamic_ones():
    g = GraphBuilder()
    x = g.input("x", "float32", [-1, 6])
    assert g.size(x, 1).constant == 6
    assert g.reshape(x, [g.size(x, 0), 2, g.size(x, 1) / 2]).shape == (-1, 2, 3)
    assert g.full([g.size(x, 0), 4], 1, "int32").shape == (-1, 4)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: x / 2,
        lambda g, x: g.op("Mod", x, -3),
        lambda g, x: g.op("Slice", x, [-9], [-99], [0], [-1]),
        lambda g, x: g.op("Slice", x, [2], [-99], [0], [-2]),
        lambda g, x: g.cast(g.cast(x, "float32") / 2, "int32"),
        lambda g, x: g.op("ReduceProd", x, keepdims=0),
    ],
)
def test_folding_agrees_with_running(build):
    g, values = GraphBuilder(), np.array([-7, -1, 3, 8])
    folded = build(g, g.constant(values)).constant
    (computed,) = run(g, [build(g, g.input("x", "int64", [-1]))], x=values)
    np.testing.assert_array_equal(folded, computed, strict=True)


def test_a_type_without_a_kernel_is_widened_exactly():
    g = GraphBuilder()
    x = g.input("x", "int16", [-1])
    (y,) = run(g, [g.op("Where", x > 0, x, -x)], x=np.array([-300, 2], "int16"))
    np.testing.assert_array_equal(y, np.array([300, 2], "int16"), strict=True)


def test_a_loop_may_change_the_shape_that_it_carries():
    g = GraphBuilder()
    x = g.input("x", "float32", [1, 2])

    def double(rows):
        rows = g.op("Concat", rows, rows, axis=0)
        return g.size(rows, 0) < 5, rows

    (rows,) = g.while_(g.constant(True), [x], double)
    assert rows.shape == (-1, 2)
    assert run(g, [rows], x=np.ones((1, 2), "float32"))[0].shape == (8, 2)


def test_a_counted_loop_stacks_its_steps_and_branches_inside():
    g = GraphBuilder()
    n = g.input("n", "int64", [])

    def body(step, total):
        return total + step, *g.if_(step > 1, lambda: [n], lambda: [-step])

    total, steps = run(g, g.loop(n, [g.constant(0)], body), n=np.array(4))
    assert (total, steps.tolist()) == (6, [0, -1, 4, 4])


def test_a_failed_requirement_carries_its_message():
    g = GraphBuilder()
    x = g.input("x", "float32", [-1])
    with pytest.raises(Exception, match="x above zero"):
        run(g, [g.require(x, x > 0, "x above zero")], x=np.array([1, -1], "float32"))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: g.op("Ad", x, x), "Ad is not an op"),
        (lambda g, x: g.op("Softmax", x, dim=1), "Softmax has no attribute 'dim'"),
        (lambda g, x: x @ x, "MatMul does not take"),
        (lambda g, x: x + g.cast(x, "int64"), "Add does not take"),
        (lambda g, x: g.cast(x, "int64") * 0.5, "0.5 does not fit int64"),
    ],
)
def test_a_mistake_names_its_op(mistake, message):
    g = GraphBuilder()
    with pytest.raises(GraphError, match=message):
        mistake(g, g.input("x", "float32", [2, 3]))
