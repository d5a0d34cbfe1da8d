"""The proof accepts the usual ways to move rows about, and refuses all that let them meet."""

import numpy as np
import pytest

from jitserve_engines.compiler.passes.traits import analyse
from jitserve_engines.graph import GraphBuilder
from tests.engines.passes.graphs import assert_rows_stay_apart, normal, parse, runner

X = "float[N, L, 4] x"
SIZES = """
    shape = Shape(x)  rows = Shape<end=1>(x)  steps = Shape<start=1, end=2>(x)
    count = Squeeze(rows)
"""
CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "four": [4],
    "back": [-1],
    "end": [2**63 - 1],
    "start": [-(2**63)],
    "i0": 0,
    "i1": 1,
    "i64": 64,
    "yes": True,
    "w": normal(4, 4),
    "gates": normal(1, 16, 4),
}
LOOP = """
    y = Loop(LIMIT, yes, x) <body = step (int64 n, bool going, float[] h) => (bool on, float[] next)
    { on = Identity(going)  BODY }>
"""

APART = {
    "heads_merged_with_rows": """
        s = Concat<axis=0>(zero, zero, two, two)  a = Reshape(x, s)
        b = Transpose<perm=[0, 2, 1, 3]>(a)
        both = Mul(rows, two)  t = Concat<axis=0>(both, steps, two)  c = Reshape(b, t)
        d = Einsum<equation="bld,bmd->blm">(c, c)  e = Softmax(d)
        u = Concat<axis=0>(back, two, steps, steps)  y = Reshape(e, u)""",
    "time_merged_before_rows": """
        a = Transpose<perm=[1, 0, 2]>(x)  b = Flatten<axis=2>(a)  c = Gemm(b, w)
        s = Concat<axis=0>(steps, rows, four)  d = Reshape(c, s)
        y = Transpose<perm=[1, 0, 2]>(d)""",
    "zero_state_from_shape": """
        s = Concat<axis=0>(one, rows, four)  h = ConstantOfShape(s)
        a = Transpose<perm=[1, 0, 2]>(x)
        all, last = LSTM<hidden_size=4>(a, gates, gates, , , h, h)  y = Squeeze(last, zero)""",
    "positions_expanded_as_torch_does": """
        n = Squeeze(steps)  p = Range(i0, n, i1)  s = Concat<axis=0>(rows, back)
        keep = Equal(s, back)  t = Where(keep, one, s)  y = Expand(p, t)""",
    "positions_tiled": """
        n = Squeeze(steps)  p = Range(i0, n, i1)  q = Unsqueeze(p, zero)
        s = Concat<axis=0>(rows, one)  y = Tile(q, s)""",
    "scaled_by_another_size": "n = Cast<to=1>(steps)  y = Div(x, n)",
    "scaled_by_elements_per_row": "a = Size(x)  b = Div(a, count)  n = Cast<to=1>(b) y = Div(x, n)",
    "ratio_of_two_counts": """
        a = Size(x)  n = Cast<to=1>(a)  k = Cast<to=1>(count)  r = Div(n, k)  y = Div(x, r)""",
    "spectrum": "a = Unsqueeze(x, back)  y = DFT(a)",
    "all_rows_sliced": "a = Slice(x, zero, rows, zero)  y = Slice(a, zero, end, zero)",
    "table_looked_up": "a = ArgMax<axis=2>(x)  y = Gather(w, a)",
    "best_of_each_row": "a, b = TopK(x, two)  y = GatherElements<axis=2>(x, b)",
    "resized_to_computed_sizes": """
        a = Unsqueeze(x, one)  s = Concat<axis=0>(rows, one, four, two)
        y = Resize<mode="linear">(a, , , s)""",
    "padded_in_time": "p = Concat<axis=0>(zero, one, zero, zero, two, zero)  y = Pad(x, p)",
    "branch_on_another_size": """
        c = Greater(steps, two)
        y = If(c) <then_branch = a () => (float[] p) { p = Relu(x) },
                   else_branch = b () => (float[] q) { q = Concat<axis=1>(x, x) }>""",
    "loop_over_time": "n = Squeeze(steps)"
    + LOOP.replace("LIMIT", "n").replace("BODY", "next = Concat<axis=1>(h, x)"),
}

# A probe with a few ordinary rows would pass those that are marked.
MIXING = {
    "mean_of_all_rows": ("m = ReduceMean(x, zero)  y = Sub(x, m)", "ReduceMean works across rows"),
    "softmax_over_rows": ("y = Softmax<axis=0>(x)", "Softmax works across rows"),
    "rescaled_only_when_huge": (  # Unseen by a probe.
        "m = ReduceMax(x)  big = Cast<to=1>(i64)  s = Max(m, big)  y = Div(x, s)",
        "ReduceMax works across rows",
    ),
    "neighbours_times_zero": (  # Unseen by a probe, until a row holds a NaN.
        "c = CumSum(x, i0)  z = Cast<to=1>(i0)  n = Mul(c, z)  y = Add(x, n)",
        "CumSum works across rows",
    ),
    "only_the_first_64_rows": (  # Unseen by a probe.
        "n = Unsqueeze(i64, zero)  y = Slice(x, zero, n, zero)",
        "Slice picks rows by their position",
    ),
    "another_branch_for_many_rows": (  # Unseen by a probe.
        """c = Greater(count, i64)
        y = If(c) <then_branch = a () => (float[] p) { p = Relu(x) },
                   else_branch = b () => (float[] q) { q = Neg(x) }>""",
        "Greater computes with the number of rows",
    ),
    "resize_that_reads_the_next_row": (  # Unseen by a probe, until a row holds a NaN.
        's = Concat<axis=0>(rows, four, four)  y = Resize<mode="linear">(x, , , s)',
        "Resize blends neighbouring rows",
    ),
    "divided_by_the_row_count": ("n = Cast<to=1>(rows)  y = Div(x, n)", "Div computes with"),
    "row_count_hidden_in_a_size": (
        "a = Flatten<axis=0>(x)  s = Shape<start=1>(a)  n = Cast<to=1>(s)  y = Div(x, n)",
        "Div computes with",
    ),
    "ratio_that_keeps_the_row_count": (
        """n = Cast<to=1>(rows)  m = Mul(rows, rows)  k = Cast<to=1>(m)  r = Div(k, n)
        y = Mul(x, r)""",
        "Div computes with",
    ),
    "row_count_as_data": ("y = Expand(count, shape)", "Expand computes with"),
    "row_numbers": ("y = Range(i0, count, i1)", "Range numbers the rows"),
    "rows_reversed": ("y = Slice(x, back, start, zero, back)", "Slice picks rows"),
    "rows_shifted": (
        "p = Concat<axis=0>(one, zero, zero, back, zero, zero)  y = Pad(x, p)",
        "Pad works across rows",
    ),
    "reshape_in_place_of_transpose": (
        "a = Transpose<perm=[1, 0, 2]>(x)  y = Reshape(a, shape)",
        "Reshape",
    ),
    "tiled_then_read_as_repeated": (
        """r = Concat<axis=0>(two, one, one)  a = Tile(x, r)
        s = Concat<axis=0>(rows, back)  y = Reshape(a, s)""",
        "Reshape",
    ),
    "merged_in_different_orders": (
        """a = Flatten<axis=2>(x)  t = Transpose<perm=[1, 0, 2]>(x)  b = Flatten<axis=2>(t)
        c = Add(a, b)  y = Reshape(c, shape)""",
        "Add has operands whose rows are laid out differently",
    ),
    "several_rows_for_each": ("y = Flatten<axis=2>(x)", "from Flatten, does not have one row"),
    "rows_not_first": ("y = Transpose<perm=[1, 0, 2]>(x)", "has the rows on axis 1"),
    "output_without_rows": ("y = Relu(w)", "does not have one row"),
    "shape_as_output": ("y = Identity(shape)", "depends on all rows"),
    "broadcast_only_for_one_row": (
        "a = ReduceMax<keepdims=0>(x, one)  y = Add(a, w)",
        "Add matches the rows with an axis that does not grow",
    ),
    "rows_against_rows": (
        "a = Flatten(x)  y = Gemm<transB=1>(a, a)",
        "Gemm pairs each row with every other",
    ),
    "diagonal_of_rows": ('y = Einsum<equation="bbd->bd">(x)', "Einsum takes a diagonal"),
    "squeeze_without_axes": ("y = Squeeze(x)", "Squeeze drops whichever axes"),
    "rows_as_time": ("y = LSTM<hidden_size=4>(x, gates, gates)", "LSTM steps through the rows"),
    "pooling_positions": ("a, y = MaxPool<kernel_shape=[2]>(x)", "MaxPool gives positions"),
    "table_row_by_row_number": (
        "a = ArgMax<axis=1, keepdims=0>(x)  y = GatherElements<axis=1>(w, a)",
        "GatherElements matches the rows",
    ),
    "noise": ("n = RandomNormal<shape=[4]>()  y = Add(x, n)", "RandomNormal draws random"),
    "dropout_in_training": ("y = Dropout(x, , yes)", "Dropout draws random"),
    "dynamic_quantisation": ("y, s, z = DynamicQuantizeLinear(x)", "takes its scale from all"),
    "unknown_op": ("y = custom.Relu(x)", "custom.Relu has no rule"),
    "unknown_op_on_weights": ("a = custom.Noise(w)  y = MatMul(x, a)", "custom.Noise has no rule"),
    "loop_over_rows": (
        LOOP.replace("LIMIT", "count").replace("BODY", "next = Relu(h)"),
        "Loop takes one number of steps",
    ),
    "loop_that_moves_the_rows": (
        LOOP.replace("LIMIT", "i64").replace("BODY", "next = Transpose<perm=[1, 0, 2]>(h)"),
        "Loop lays out the rows differently",
    ),
}


def why(inputs, body, **options):
    return analyse(parse(inputs, body, **options, **CONSTANTS)).mixes_rows


@pytest.mark.parametrize("name", APART)
def test_rows_that_stay_apart_are_proved_to(name):
    model = parse(X, SIZES + APART[name], **CONSTANTS)
    assert analyse(model).mixes_rows is None
    assert_rows_stay_apart(runner(model), [[normal(rows, 3, 4)] for rows in (1, 3, 2)])


@pytest.mark.parametrize("name", MIXING)
def test_rows_that_meet_are_refused_with_the_op_and_the_reason(name):
    body, reason = MIXING[name]
    assert reason in (why(X, SIZES + body) or "")


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ("float[1, 4] x", "the first axis of input 'x' is fixed at 1"),
        ("float[N, 4] x, float t", "input 't' has no axes"),
        ("float[] x", "input 'x' is not a tensor of fixed rank"),
    ],
)
def test_every_input_needs_a_free_first_axis(inputs, reason):
    assert why(inputs, "y = Relu(x)") == reason


def test_a_second_input_is_joined_too_even_if_it_is_meant_as_a_bias():
    assert "pairs each row" in why("float[N, K] x, float[K] bias", "y = Add(x, bias)")


def test_sizes_with_one_name_are_not_taken_to_be_equal():
    body = "t = Transpose<perm=[1, 0]>(x)  s = Shape(z)  p = Gather(s, swap)"
    body += "  r = Concat<axis=0>(p, back)  a = Reshape(t, r)  y = Transpose<perm=[1, 0, 2]>(a)"
    assert "Reshape" in why("float[N, L] x, float[N, L] z", body, swap=[1, 0])


def test_an_initializer_that_is_listed_as_an_input_is_a_weight():
    assert why("float[N, 4] x, float[4, 4] w", "y = MatMul(x, w)") is None


def test_softmax_before_opset_13_spans_all_later_axes():
    body = "a = Transpose<perm=[1, 0, 2]>(x)  b = Softmax<axis=0>(a)"
    body += "  y = Transpose<perm=[1, 0, 2]>(b)"
    assert why(X, body, opset=13) is None
    assert why(X, body, opset=11) == "Softmax works across rows"


@pytest.mark.parametrize("body", ["y = Conv(x)", "y = Transpose<perm=[9]>(x)", "y = Relu(unset)"])
def test_a_malformed_graph_is_refused_without_an_exception(body):
    assert why(X, body) is not None


@pytest.mark.parametrize(
    ("reduction", "is_apart"), [(None, True), ("ReduceMin", True), ("ReduceMax", False)]
)
def test_a_guard_may_look_at_all_rows_if_no_row_can_excuse_another(reduction, is_apart):
    g = GraphBuilder()
    x = g.input("x", "float32", [-1, 4])
    checked = g.op(reduction, x) if reduction else x
    g.output("y", g.require(x, checked > 0, "positive numbers"))
    assert (analyse(g.model()).mixes_rows is None) == is_apart


def test_sizes_that_double_at_every_op_do_not_blow_up():
    body = "s0 = Shape<start=1, end=2>(x)"
    for n in range(300):
        body += f"  p{n} = Mul(s{n}, s{n})  s{n + 1} = Add(p{n}, s{n})"
    assert why(X, body + "  f = Cast<to=1>(s300)  y = Mul(x, f)") is None


def test_deeply_nested_loops_end_the_proof_early():
    body = "h20 = Concat<axis=1>(h19, h19)"
    for n in reversed(range(19)):
        step = f"(int64 n{n}, bool c{n}, float[] h{n + 1}) => (bool c{n}, float[] out{n})"
        inner = "h20" if n == 18 else f"l{n + 1}"
        body = f"l{n} = Loop(i1, yes, x) <body = g{n} {step} {{ {body} out{n} = Relu({inner}) }}>"
    assert "nested too deeply" in why(X, body + "  y = Relu(l0)")


def test_rows_of_a_resized_signal_do_reach_each_other():
    """Shows that the refusal of a linear Resize with three axes is needed."""
    model = parse(X, SIZES + MIXING["resize_that_reads_the_next_row"][0], **CONSTANTS)
    x = normal(2, 3, 4)
    x[1] = np.nan
    assert np.isnan(runner(model)(x)[0][0]).any()
