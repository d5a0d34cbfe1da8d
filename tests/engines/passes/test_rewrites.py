"""Each rewrite gives the expected ops and equal results, and leaves alone what it must."""

import random

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from jitserve_engines.compiler.passes.rewrite import rewrite
from jitserve_engines.graph import GraphBuilder
from tests.engines.passes.graphs import normal, op_types, parse, runner, session

IMAGE = "float[N, 4, H, W] x"
WEIGHTS = {
    "w": normal(4, 4, 3, 3),
    "grouped": normal(4, 2, 3, 3),
    "tile": normal(4, 4, 2, 2),
    "last_tile": normal(4, 2, 2, 2),
    "point": normal(4, 4, 1, 1),
    "to_2": normal(2, 4, 1, 1),
    "from_2": normal(8, 2, 1, 1),
    "to_9": normal(9, 4, 1, 1),
    "from_9": normal(4, 9, 3, 3),
    "matrix": normal(4, 4),
    "b": normal(4),
    "b2": normal(2),
    "positive": abs(normal(4)) + 0.5,
    "channel": normal(4, 1, 1),
    "deeper": normal(1, 1, 1, 1, 1),
    "s": 1.5,
    "t": [-0.75],
    "zero": 0.0,
    "three": 3.0,
    "six": 6.0,
    "sixth": 0.1666667,
    "half": 0.5,
    "one": 1.0,
    "two": 2.0,
    "root_2": 2**0.5,
    "cubic": 0.044715,
    "slope": (2 / np.pi) ** 0.5,
    "axes": [1, 2],
    "i0": 0,
    "first": [0],
    "rest": [-1],
}
NORM = "BatchNormalization(a, b, positive, b, positive)"
SCALED = "m = Mul(x, channel)  a = Add(m, t)"
RAMP = "a = Add(x, three)  c = Clip(a, zero, six)"
ERF = "d = Div(x, root_2)  e = Erf(d)  g = Add(one, e)"
CENTRED = "m = ReduceMean(x, AXIS)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean(p, AXIS)"
NORMALISED = CENTRED + "  e = Add(v, half)  r = Sqrt(e)  n = Div(d, r)"
DOUBLED = "a = ConvTranspose<strides=[2, 2]>(x, tile, b)  r = Relu(a)"
POOL = "AveragePool<kernel_shape=[3, 2], strides=[3, 2]>"

# The body, and the ops that are left. None means that nothing may change.
ON_IMAGES = {
    "bias_and_scales": (
        "a = Conv(x, w)  u = Unsqueeze(b, axes)  c = Add(a, u)  d = Mul(s, c)  y = Sub(t, d)",
        "Conv",
    ),
    "batch_norm": (f"a = Conv<group=2, pads=[1, 1, 1, 1]>(x, grouped, b)  y = {NORM}", "Conv"),
    "transposed": (f"a = ConvTranspose<group=2>(x, grouped)  y = {NORM}", "ConvTranspose"),
    "divided_by": ("a = Conv(x, w)  y = Div(a, channel)", "Conv"),
    "dividing": ("a = Conv(x, w)  y = Div(s, a)", None),
    "divided_by_zero": ("a = Conv(x, w)  y = Div(a, zero)", None),
    "scaled_along_the_width": ("a = Conv(x, w)  y = Mul(a, b)", None),
    "constant_adds_an_axis": ("a = Conv(x, w)  y = Mul(a, deeper)", None),
    "before_convolution": (f"{SCALED}  y = Conv<group=2>(a, grouped, b)", "Conv"),
    "before_two": (f"{SCALED}  p = Conv(a, w)  q = Conv(a, w, b)  y = Max(p, q)", "Conv Conv Max"),
    "scale_before_padding": ("a = Mul(x, channel)  y = Conv<pads=[1, 1, 1, 1]>(a, w)", "Conv"),
    "shift_before_padding": (f"{SCALED}  y = Conv<pads=[0, 0, 0, 1]>(a, w)", None),
    "shift_before_same": (f'{SCALED}  y = Conv<auto_pad="SAME_LOWER">(a, w)', None),
    "scale_before_transposed": (
        "a = Mul(x, channel)  y = ConvTranspose<group=2>(a, grouped)",
        "ConvTranspose",
    ),
    "shift_before_transposed": (f"{SCALED}  y = ConvTranspose(a, w)", None),
    "scale_that_adds_channels": (
        "g = ReduceMean(x, axes)  a = Mul(g, channel)  y = Conv(a, point)",
        None,
    ),
    "leftover": (
        """c = Conv(x, w)  r = Relu(c)  m = Mul(r, s)  a = Add(m, t)
        y = Conv<pads=[1, 1, 1, 1]>(a, w)""",
        "Conv Relu BatchNormalization Conv",
    ),
    "pointwise_merged": ("a = Conv<pads=[1, 1, 1, 1]>(x, w, b)  y = Conv(a, to_2, b2)", "Conv"),
    "bottleneck_kept": ("a = Conv(x, to_2)  y = Conv(a, from_2)", None),
    "padded_pointwise_kept": ("a = Conv(x, w, b)  y = Conv<pads=[1, 1, 1, 1]>(a, point)", None),
    "strided_pointwise_kept": ("a = Conv(x, w, b)  y = Conv<strides=[2, 1]>(a, point)", None),
    "pooled_first": (f"a = Conv(x, to_2, b2)  y = {POOL}(a)", "AveragePool Conv"),
    "averaged_first": ("a = Conv(x, point, b)  y = GlobalAveragePool(a)", "GlobalAveragePool Conv"),
    "residual_pooled_first": (
        f"c = Conv(x, point)  r = Tanh(c)  a = Conv(r, point, b)  u = Add(x, a)  y = {POOL}(u)",
        "Conv Tanh AveragePool Conv AveragePool Add",
    ),
    "spread_term_kept": (
        f"g = GlobalMaxPool(x)  a = Conv(x, point, b)  u = Add(g, a)  y = {POOL}(u)",
        None,
    ),
    "spread_pointwise_kept": (
        f"g = GlobalMaxPool(x)  a = Conv(g, point, b)  u = Add(x, a)  y = {POOL}(u)",
        None,
    ),
    "padded_pool_kept": (
        """a = Conv(x, point, b)
        y = AveragePool<kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 1, 1],
        count_include_pad=1>(a)""",
        None,
    ),
    "pooled_window_kept": (f"a = Conv(x, w)  y = {POOL}(a)", None),
    "largest_kept": ("a = Conv(x, point)  y = GlobalMaxPool(a)", None),
    "upsampling": (
        f"{DOUBLED}  y = ConvTranspose<strides=[2, 2]>(r, last_tile, b2)",
        "Conv Relu Conv DepthToSpace",
    ),
    "overlapping_upsampling_kept": (f"{DOUBLED}  y = ConvTranspose(r, last_tile)", None),
    "hard_swish_divided": (f"{RAMP}  m = Mul(x, c)  y = Div(m, six)", "HardSwish"),
    "hard_swish_multiplied": (f"{RAMP}  m = Mul(sixth, c)  y = Mul(m, x)", "HardSwish"),
    "hard_swish_gated": ("g = HardSigmoid<alpha=0.1666667>(x)  y = Mul(x, g)", "HardSwish"),
    "other_slope_kept": ("g = HardSigmoid(x)  y = Mul(x, g)", None),
    "other_gate_kept": (f"{RAMP}  m = Mul(a, c)  y = Div(m, six)", None),
    "residual_gate": (
        "p = GlobalAveragePool(x)  g = Sigmoid(p)  m = Mul(g, x)  y = Add(m, x)",
        "GlobalAveragePool Sigmoid Add Mul",
    ),
    "transposes_cancel": (
        "a = Transpose<perm=[0, 2, 3, 1]>(x)  c = Transpose<perm=[0, 3, 1, 2]>(a)  y = Relu(c)",
        "Relu",
    ),
    "transposes_merge": (
        "a = Transpose<perm=[0, 2, 3, 1]>(x)  y = Transpose<perm=[1, 0, 2, 3]>(a)",
        "Transpose",
    ),
    "casts_cancel": ("a = Cast<to=11>(x)  c = Cast<to=1>(a)  y = Relu(c)", "Relu"),
    "rounding_casts_kept": ("a = Cast<to=6>(x)  y = Cast<to=1>(a)", None),
    "own_size_in_a_target": (
        """r = Relu(x)  d = Shape(x)  e = Cast<to=6>(d)  n = Gather(e, first)  k = Cast<to=7>(n)
        u = Concat<axis=0>(k, rest)  y = Reshape(r, u)""",
        "Relu Reshape",
    ),
    "other_size_in_a_target": (
        "n = Shape<start=3>(x)  u = Concat<axis=0>(n, rest)  y = Reshape(x, u)",
        None,
    ),
    "default_for_a_size": (
        "d = Shape(x)  n = Gather(d, i0)  k = Size(x)  c = Less(n, i0)  y = Where(c, k, n)",
        "Shape Gather Identity",
    ),
    "default_for_a_difference_kept": (
        """d = Shape(x)  n = Gather(d, i0)  k = Size(x)  m = Sub(n, k)  c = Less(m, i0)
        y = Where(c, k, m)""",
        None,
    ),
    "product_scaled": ("a = MatMul(x, matrix)  y = Mul(a, b)", "MatMul"),
    "product_with_bias": ("a = MatMul(x, matrix)  c = Add(a, b)  y = Mul(c, s)", "MatMul Add"),
    "product_normalised_on_another_axis": (f"a = MatMul(x, matrix)  y = {NORM}", None),
}
ON_TABLES = {
    "gelu": (f"{ERF}  h = Mul(x, half)  y = Mul(h, g)", "Gelu"),
    "gelu_halved_last": (f"{ERF}  h = Mul(g, x)  y = Div(h, two)", "Gelu"),
    "gelu_of_another_value_kept": (f"{ERF}  h = Mul(d, half)  y = Mul(h, g)", None),
    "gelu_by_tanh": (
        """p = Pow(x, three)  c = Mul(cubic, p)  a = Add(x, c)  u = Mul(slope, a)  e = Tanh(u)
        g = Add(e, one)  h = Mul(half, x)  y = Mul(h, g)""",
        "Gelu",
    ),
    "layer_norm": (
        NORMALISED.replace("AXIS", "rest") + "  g = Mul(n, positive)  y = Add(g, b)",
        "LayerNormalization",
    ),
    "norm_over_rows_kept": (NORMALISED.replace("AXIS", "first") + "  y = Relu(n)", None),
    "gemm": (f"a = Gemm(x, matrix, b)  y = {NORM}", "Gemm"),
    "gemm_transposed": ("a = Gemm<transB=1>(x, matrix)  y = Mul(a, b)", "Gemm"),
    "gemm_with_factors": ("a = Gemm<alpha=2.0>(x, matrix, b)  y = Mul(a, b)", None),
    "product_normalised": (f"a = MatMul(x, matrix)  y = {NORM}", "MatMul Add"),
}


def graph(inputs, body, **options):
    used = {name: array for name, array in WEIGHTS.items() if name in onnx_names(body)}
    model = parse(inputs, body, **options, **used)
    for value in model.graph.initializers.values():
        array = value.const_value.numpy().copy()
        array.flags.writeable = False  # Weights are shared.
        value.const_value = ir.Tensor(array, name=value.name)
    return model


def onnx_names(body):
    return "".join(c if c.isalnum() or c == "_" else " " for c in body).split()


def assert_rewritten(model, x, expected_ops):
    before, ops, names = runner(model)(x), op_types(model), [v.name for v in model.graph.outputs]
    rewrite(model)
    assert op_types(model) == (expected_ops or ops)
    assert [value.name for value in model.graph.outputs] == names
    for got, want in zip(runner(model)(x), before, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", ON_IMAGES)
def test_rewrite_on_images(name):
    body, ops = ON_IMAGES[name]
    width = 4 if "MatMul" in body else 6
    assert_rewritten(graph(IMAGE, body), 3 * normal(2, 4, 5, width), ops)


@pytest.mark.parametrize("name", ON_TABLES)
def test_rewrite_on_tables(name):
    body, ops = ON_TABLES[name]
    assert_rewritten(graph("float[N, 4] x", body), normal(3, 4), ops)


def test_a_gelu_stays_whole_where_the_opset_has_no_such_op():
    gelu = "d = Div(a, root_2)  e = Erf(d)  g = Add(e, one)  m = Mul(a, g)  h = Mul(m, half)"
    model = graph(IMAGE, f"a = Conv(x, w)  {gelu}  y = Conv(h, point)", opset=13)
    assert_rewritten(model, normal(2, 4, 5, 6), None)


def test_odd_channel_counts_are_padded():
    model = graph(IMAGE, "a = Conv(x, to_9)  r = Sigmoid(a)  y = Conv(r, from_9)")
    assert_rewritten(model, normal(2, 4, 5, 6), "Conv Sigmoid Conv")
    assert model.graph[2].inputs[1].const_value.shape == [4, 16, 3, 3]


def test_a_value_that_is_also_an_output_is_kept():
    model = graph(IMAGE, "a = Conv(x, w)  c = Mul(a, s)  y = Add(c, t)", outputs="y c")
    assert_rewritten(model, normal(2, 4, 5, 6), "Conv BatchNormalization")


def test_a_shift_that_cancels_most_of_the_input_stays_first():
    model = parse(IMAGE, "a = Sub(x, mean)  y = Conv(a, w)", mean=1e6, w=WEIGHTS["w"])
    assert_rewritten(model, 1e6 + normal(2, 4, 5, 6), None)


@pytest.mark.parametrize("p", ["p = Sigmoid(c)", "s = Sigmoid(c)  p = Mul(s, s)"])
def test_an_epsilon_after_a_cancellation_is_kept(p):
    body = f"c = Conv(x, eye)  {p}  a = Sub(one, p)  b = Mul(a, three)  y = Add(b, eps)"
    eye = np.eye(4, dtype="float32").reshape(4, 4, 1, 1)
    model = parse(IMAGE, body, eye=eye, one=1.0, three=3.0, eps=1e-9)
    rewrite(model)
    (y,) = runner(model)(np.full((1, 4, 2, 2), 20, "float32"))
    np.testing.assert_allclose(y, 1e-9, rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("a = Add(zero, x)  m = Mul(one, a)  d = Div(m, one)  y = Neg(d)", "Neg"),
        ("a = Sub(zero, x)  d = Div(one, a)  y = Neg(d)", "Sub Div Neg"),
        ("a = Mul(x, deeper_one)  y = Neg(a)", "Mul Neg"),
    ],
)
def test_neutral_arithmetic_is_dropped(body, ops):
    model = parse("int64[N] x", body, zero=0, one=1, deeper_one=[[1]])
    rewrite(model)
    assert op_types(model) == ops


def test_a_fused_layer_norm_copes_with_a_large_mean():
    model = graph("float[N, 4] x", NORMALISED.replace("AXIS", "rest") + "  y = Relu(n)")
    x = 4096 + np.arange(12, dtype="float32").reshape(3, 4)
    assert_rewritten(model, x, "LayerNormalization Relu")


def test_a_wrong_declared_shape_is_not_believed():
    model = graph(IMAGE, "r = Relu(x)  n = Shape(r)  y = Reshape(x, n)")
    model.graph[0].outputs[0].shape = ir.Shape([1, 4, 5, 6])
    rewrite(model)
    assert runner(model)(normal(2, 4, 3, 3))[0].shape == (2, 4, 3, 3)


def test_an_old_file_with_weights_among_its_inputs_stays_in_its_opset():
    body = "a = Conv(x, w)  d = Mul(a, s)  e = Add(d, three)  c = Clip<min=0.0, max=6.0>(e)"
    body += "  m = Mul(d, c)  y = Div(m, six)"
    model = graph(f"{IMAGE}, float[4, 4, 3, 3] w", body, opset=7)
    assert_rewritten(model, normal(2, 4, 5, 6), "Conv HardSigmoid Mul")
    assert [value.name for value in model.graph.inputs] == ["x"]


def test_a_branch_is_rewritten_and_keeps_what_it_reads_from_outside():
    body = """a = Conv(x, w)  o = Mul(a, s)  u = ReduceSum(x)  c = Greater(u, zero)
        y = If(c) <then_branch = p () => (float[] p) { d = Conv(o, point)  p = Mul(d, s) },
                   else_branch = q () => (float[] q) { q = Identity(a) }>"""
    for sign in (1, -1):
        model = graph(IMAGE, body)
        assert_rewritten(model, sign * abs(normal(2, 4, 5, 6)), "Conv ReduceSum Greater If")


def test_nodes_may_come_in_any_order():
    assert_rewritten(graph(IMAGE, "y = Mul(a, s)  a = Conv(x, w)"), normal(2, 4, 5, 6), "Conv")


@pytest.mark.parametrize(
    "body", ["y = Div()", "y = Transpose<perm=3>(x)", "y = Relu(unset)", "y = Mul(y, s)"]
)
def test_a_malformed_graph_is_left_for_the_back_end_to_report(body):
    model = graph(IMAGE, body)
    before = op_types(model)
    rewrite(model)
    assert op_types(model) == before


def test_a_check_on_a_reshape_target_is_not_traced_away():
    g = GraphBuilder()
    x = g.input("x", "float32", [-1, 4])
    rows = g.shape(x, 0, 1)
    g.output("y", g.reshape(x, [g.require(rows, rows > 1, "two rows"), 2, 2]))
    rewrite(model := g.model())
    with pytest.raises(Exception, match="expects: two rows"):
        runner(model)(normal(1, 4))


def test_guards_and_metadata_survive():
    model = graph(IMAGE, "a = Conv(x, w)  c = Mul(a, channel)  d = Conv(c, w)  y = Mul(d, s)")
    model.graph[1].name = "expects: four channels #1"
    model.graph.outputs[0].metadata_props["jitserve.name"] = "x"
    assert_rewritten(model, normal(2, 4, 7, 7), "Conv Mul Conv")
    assert model.graph[1].name == "expects: four channels #1"
    assert model.graph.outputs[0].metadata_props == {"jitserve.name": "x"}


def test_a_rewritten_model_can_be_extended_and_rewritten_again():
    model = graph(
        IMAGE, "a = Conv(x, w)  c = Mul(a, s)  r = Relu(c)  d = Conv(r, w)  y = Mul(d, s)"
    )
    model.graph[4].name = "expects: nothing yet"
    rewrite(model)
    model.graph[3].name = "free"
    assert_rewritten(model, normal(2, 4, 7, 7), "Conv Relu Conv")


def test_onnxruntime_runs_a_scaled_hard_swish_block_without_leaving_its_layout(tmp_path):
    body = "h0 = Identity(x)"
    for n in range(3):
        body += f"""  c{n} = Conv<pads=[1, 1, 1, 1]>(h{n}, w)  m{n} = Mul(c{n}, s)
            a{n} = HardSwish(m{n})  b{n} = Mul(a{n}, s)  h{n + 1} = Add(b{n}, s)"""
    model = parse("float[N, 16, H, W] x", body, outputs="h3", w=normal(16, 16, 3, 3), s=0.5)
    rewrite(model)
    session(model, tmp_path / "optimised.onnx")
    ops = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    if "ReorderInput" not in ops:
        pytest.skip("this processor has no blocked layout")
    assert set(ops[1:-1]) == {"Conv"}


REPEAT = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
SMALL_FIRST = "Conv DepthToSpace Slice"


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("j = Resize(x, , by_2)", SMALL_FIRST),
        (f"j = {REPEAT}(x, , by_4)", f"Resize {SMALL_FIRST}"),
        (
            f"""a = {REPEAT}(x, , by_2)  o = Sin(a)  c = Relu(x)  d = Resize(c, , by_2)
            j = Concat<axis=1>(a, o, d)""",
            f"Resize Sin Relu Concat {SMALL_FIRST} Conv Add",
        ),
        ('j = Resize<mode="linear">(x, , by_2)', None),
        ('j = Resize<nearest_mode="floor">(x, , by_2)', None),
        ("j = Resize(x, , by_3)", None),
    ],
)
def test_an_image_enlarged_by_repetition_is_convolved_while_small(body, ops):
    scales = {f"by_{n}": [1.0, 1.0, n, n] for n in (2, 3, 4)}
    weights = {"w": normal(3, 96 if "Concat" in body else 32, 3, 3), "b": normal(3)}
    body += "  y = Conv<pads=[1, 1, 1, 1]>(j, w, b)"
    model = parse("float[N, 32, H, W] x", body, **scales, **weights)
    assert_rewritten(model, normal(2, 32, 3, 1), ops)


def test_an_enlarged_image_is_convolved_while_small_in_opset_11():
    body = f"j = {REPEAT}(x, roi, by_4)  y = Conv<pads=[1, 1, 1, 1]>(j, w)"
    weights = {"roi": np.zeros(0), "by_4": [1.0, 1.0, 4.0, 4.0], "w": normal(3, 32, 3, 3)}
    model = parse("float[N, 32, H, W] x", body, opset=11, **weights)
    assert_rewritten(model, normal(2, 32, 3, 2), f"Resize {SMALL_FIRST}")


@pytest.mark.parametrize(
    ("outputs", "bias", "ops"),
    [(4096, [4096], "Pad MatMul"), (4096, [5, 1], None), (64, [64], None)],
)
def test_a_very_wide_product_takes_its_bias_as_a_row(outputs, bias, ops):
    body = "p = MatMul(x, w)  y = Add(b, p)"
    model = parse("float[N, T, 3] x", body, w=normal(3, outputs), b=normal(*bias))
    assert_rewritten(model, normal(2, 5, 3), ops)
    assert runner(model)(normal(0, 5, 3))[0].shape == (0, 5, outputs)


RANDOM_STEPS = [
    "Conv<pads=[1, 1, 1, 1]>(X, w, b)",
    "Conv<pads=[1, 1, 1, 1], group=2>(X, grouped)",
    "ConvTranspose<pads=[1, 1, 1, 1], group=2>(X, grouped, b)",
    "Conv(X, point)",
    "Conv(X, point, b)",
    "BatchNormalization(X, b, positive, b, positive)",
    "Mul(channel, X)",
    "Div(X, s)",
    "Add(X, t)",
    "Sub(channel, X)",
    "Sigmoid(X)",
    "Identity(X)",
    "Add(X, OTHER)",
    "Mul(OTHER, X)",
]


def test_random_networks_give_equal_results_after_rewriting():
    x, removed = normal(2, 4, 3, 3), 0
    for seed in range(100):
        rng, names, body = random.Random(seed), ["x"], ""
        for n in range(8):
            step = rng.choice(RANDOM_STEPS).replace("X", names[-1])
            body += f"  v{n} = {step.replace('OTHER', rng.choice(names))}"
            names.append(f"v{n}")
        model = graph(IMAGE, body, outputs=f"v7 {rng.choice(names[1:-1])}")
        before = runner(model)(x)
        rewrite(model)
        removed += 8 - len(model.graph)
        for got, want in zip(runner(model)(x), before, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5 * abs(want).max(), err_msg=body)
    assert removed > 100


@pytest.mark.parametrize(
    ("limits", "product", "moves"),
    [
        ('steps, ""', "MatMul(x, matrix)", True),
        ("steps, yes", "MatMul(x, own)", True),
        ("steps, yes", "MatMul(h, matrix)", False),
        ('n, ""', "MatMul(x, matrix)", False),
        ("steps, no", "MatMul(x, matrix)", False),
    ],
)
def test_a_product_that_no_step_changes_leaves_a_loop_that_surely_runs(limits, product, moves):
    body = f"""y = Loop({limits}, x) <body = b (int64 i, bool go, float[N, 4] h)
        => (bool on, float[N, 4] next) {{ on = Identity(go)  p = {product}  next = Add(h, p) }}>"""
    model = parse("float[N, 4] x, int64 n", body, matrix=normal(4, 4), steps=3, yes=True, no=False)
    own = ir.val("own", const_value=ir.tensor(normal(4, 4), name="own"))
    inner = model.graph[0].attributes["body"].as_graph()
    if "own" in product:
        inner.register_initializer(own)
        inner[1].replace_input_with(1, own)
    inputs = normal(2, 4), np.array(2)
    expected = runner(model)(*inputs)
    rewrite(model)
    assert op_types(model) == ("MatMul Loop" if moves else "Loop")
    np.testing.assert_array_equal(runner(model)(*inputs), expected)
