"""A function is bounded only if no input's values can make it slow."""

import pytest

from jitserve_engines.compiler.passes.traits import analyse
from jitserve_engines.graph import GraphBuilder
from tests.engines.passes.graphs import normal, parse

SIZED_BY = [
    "y = ConstantOfShape(SIZES)",
    "y = Expand(x, SIZES)",
    "y = Tile(x, SIZES)",
    "y = Resize(x, , , SIZES)",
    "p = Concat<axis=0>(SIZES, SIZES)  y = Pad(x, p)",
    "n = ReduceSum<keepdims=0>(SIZES)  y = Range(one, n, one)",
    "n = ReduceSum(SIZES)  y = OneHot(one, n, pair)",
    "r = Reshape(x, SIZES)  t = Transpose(r)  y = Mul(r, t)",
    "y = NonZero(SIZES)",
    """n = ReduceSum(SIZES)  c = Greater(n, one)
    y = If(c) <then_branch = a () => (float[] p) { p = Relu(x) },
               else_branch = b () => (float[] q) { q = Neg(x) }>""",
    """c = Greater(one, one)
    n = If(c) <then_branch = a () => (int64[] p) { p = Abs(SIZES) },
               else_branch = b () => (int64[] q) { q = Shape(x) }>
    y = Tile(x, n)""",
]


def is_bounded(body, inputs="float[N, 4] x, int64[2] given"):
    return analyse(parse(inputs, body, one=1, pair=normal(2))).bounded


@pytest.mark.parametrize("body", SIZED_BY)
def test_sizes_may_come_from_shapes_but_not_from_values(body):
    assert is_bounded("s = Shape(x)  " + body.replace("SIZES", "s"))
    assert not is_bounded("s = Abs(given)  " + body.replace("SIZES", "s"))


@pytest.mark.parametrize(
    "body",
    [
        "y = custom.Relu(x)",
        "r = RandomUniform<shape=[2]>()  n = Cast<to=7>(r)  y = Tile(x, n)",
        """y = Loop(one, , x) <body = step (int64 n, bool c, float[] h) => (bool c, float[] next)
        { next = Relu(h) }>""",
    ],
)
def test_loops_unknown_ops_and_random_sizes_are_not_bounded(body):
    assert not is_bounded(body)


def test_strings_are_not_bounded_by_their_shape():
    assert not is_bounded("y = Identity(x)", "string[N] x")


def test_a_guard_on_values_leaves_a_function_bounded():
    g = GraphBuilder()
    x = g.input("x", "float32", [-1, 4])
    g.output("y", g.require(x, x > 0, "positive numbers"))
    assert analyse(g.model()).bounded
