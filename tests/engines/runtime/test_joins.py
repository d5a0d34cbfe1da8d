"""onnxruntime joins an empty part of any shape to others, and leaves its place unwritten."""

import numpy as np
import onnx_ir as ir
import pytest

from jitserve_engines.corrections.guards.emptiness import uneven_concats
from jitserve_engines.errors import InputError
from tests.engines.runtime.graphs import engine_for, proto, random

LISTED = "s = SequenceConstruct(a, b) y = ConcatFromSequence<axis = 0, new_axis = %d>(s)"
JOINS = {
    "concat": ("y = Concat<axis = 0>(a, b)", np.concatenate),
    "computed": ("c = Neg(b) d = Neg(c) e = Concat<axis = 0>(a, d) y = Identity(e)", np.vstack),
    "list": (LISTED % 0, np.concatenate),
    "stack": (LISTED % 1, np.stack),
}
STEPS = """(int64[t, 2] sizes) => (float[t, n, m] y) {
    zero = Constant<value = int64 {0}>()
    shape = Shape(sizes)
    count = Gather(shape, zero)
    y = Loop(count, "") <body = body (int64 i, bool going) => (bool on, float[n, m] item) {
        on = Identity(going)
        size = Gather(sizes, i)
        item = ConstantOfShape<value = float[1] {1}>(size)
    }>
}"""


@pytest.mark.parametrize("name", JOINS)
def test_an_empty_part_must_fit_the_others(name):
    nodes, join = JOINS[name]
    engine = engine_for(f"(float[n, m] a, float[k, l] b) => (y) {{ {nodes} }}")
    for parts in ([random(2, 3), random(2, 3, seed=1)], [random(2, 0)] * 2, [random(0, 3)] * 2):
        np.testing.assert_array_equal(engine.run(parts)[0], join(parts), strict=True)
    for parts in ([random(2, 3), random(2, 0)], [random(2, 0), random(2, 3)]):
        with pytest.raises(InputError, match="shapes agree"):
            engine.run(parts)
    parts = [random(2, 3), random(0, 3)]
    if name == "stack":
        with pytest.raises(InputError, match="shapes agree"):
            engine.run(parts)
    else:
        np.testing.assert_array_equal(engine.run(parts)[0], parts[0])


def test_the_steps_of_a_loop_must_give_one_shape():
    engine = engine_for(STEPS)
    assert engine.run([np.array([[2, 3]] * 3)])[0].shape == (3, 2, 3)
    assert engine.run([np.zeros((0, 2), np.int64)])[0].size == 0
    for sizes in ([[2, 3], [3, 2]], [[2, 3], [0, 3]]):
        with pytest.raises(InputError):
            engine.run([np.array(sizes)])


def test_branches_of_one_tensor_need_no_check():
    nodes = "a = Relu(x) b = MaxPool<kernel_shape = [3], pads = %s>(a) y = Concat<axis = 1>(a, b)"
    for pads, count in (([1, 1], 0), ([0, 0], 1)):
        model = ir.from_proto(proto(f"(float[n, 2, w] x) => (y) {{ {nodes % pads} }}"))
        assert len(uneven_concats(model.graph)) == count
