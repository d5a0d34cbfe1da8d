"""ONNX files keep their small values. Paddle's programs are in op_cases/cases/small_values.py."""

import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from jitserve_engines.backends.openvino.library import has_openvino
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.corrections import accuracy
from jitserve_engines.corrections.accuracy.reruns import drop_reruns
from jitserve_engines.corrections.accuracy.undoing import restore_sigmoids
from tests.engines.runtime.graphs import proto, random

DEVICES = ["cpu", "openvino"] if has_openvino() else ["cpu"]
TYPES = {"float32": "float", "float64": "double", "float16": "float16"}
RTOL = {"float32": 1e-5, "float64": 1e-13, "float16": 2e-3}


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def elu(x, alpha=1.0):
    return np.where(x > 0, x, alpha * np.expm1(x))


def mish(x):
    return x * np.tanh(np.logaddexp(0, x))


EXACT = {
    "Sigmoid": sigmoid,
    "Tanh": np.tanh,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Elu<alpha = 0.5>": lambda x: elu(x, 0.5),
    "Selu": lambda x: elu(x, 1.67326319) * 1.05070102,
    "Softsign": lambda x: x / (1 + abs(x)),
    **{name.title(): getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
}
NEWER = {
    "Erf": np.vectorize(math.erf),
    "Celu<alpha = 2.0>": lambda x: elu(x / 2) * 2,
    "Mish": mish,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
}


def sweep(dtype):
    info = np.finfo(dtype)
    whole = np.geomspace(float(info.tiny) * 8, float(info.max) / 8, 200)
    near_one = 1 + np.outer([-1, 1], np.geomspace(float(info.eps), 0.5, 20)).ravel()
    sizes = np.concatenate([whole, near_one, np.arange(0.25, 86, 0.25), np.arange(12) * np.pi / 2])
    return np.concatenate([-sizes, sizes]).astype(dtype)


def model_of(text, opset=20, **weights):
    model = proto(text, opset, **weights)
    if "com.microsoft" in text:
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def run(model, *inputs, device="cpu"):
    engine = compile_model(ir.from_proto(model), device)
    return engine.run(inputs)


def assert_close(got, want, rtol=None, name=""):
    """Only what is near the subnormal numbers has an absolute tolerance."""
    with np.errstate(over="ignore"):
        want = want.astype(got.dtype)
    atol = float(np.finfo(got.dtype).tiny)
    np.testing.assert_allclose(got, want, rtol or RTOL[got.dtype.name], atol, err_msg=name)


def assert_exact(functions, dtype, opset, device="cpu", x=None):
    x, kind = sweep(dtype) if x is None else x, TYPES[dtype]
    outputs = ", ".join(f"{kind}[n] y{n}" for n in range(len(functions)))
    nodes = "\n".join(f"y{n} = {op}(x)" for n, op in enumerate(functions))
    model = model_of(f"({kind}[n] x) => ({outputs}) {{ {nodes} }}", opset)
    for got, (name, exact) in zip(run(model, x, device=device), functions.items(), strict=True):
        with np.errstate(all="ignore"):
            assert_close(got, exact(x.astype("float64")), name=name)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("opset", [7, 20])
def test_functions_are_exact_over_their_whole_range(opset, device):
    assert_exact(EXACT | NEWER if opset > 7 else EXACT, "float32", opset, device)


def test_functions_have_their_limits_at_infinity_and_keep_nan():
    functions = {name: exact for name, exact in (EXACT | NEWER).items() if name != "Softsign"}
    assert_exact(functions, "float32", 20, x=np.array([-np.inf, np.inf, np.nan], "float32"))


@pytest.mark.parametrize("opset", [7, 20])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_float_types_are_exact(dtype, opset):
    names = ["Sigmoid", "Tanh", "Exp", "Log", "Sin", "Cos" if opset > 7 else "Sqrt"]
    names += ["Softplus", "Selu"] * (dtype == "float16")
    assert_exact({name: EXACT[name] for name in names}, dtype, opset)


def test_ops_with_a_sigmoid_inside_are_exact():
    functions = {
        "Swish<alpha = 0.5>": lambda x: x * sigmoid(x / 2),
        "com.microsoft.QuickGelu<alpha = 0.25>": lambda x: x * sigmoid(x / 4),
    }
    assert_exact(functions, "float32", 24)
    x = sweep("float32")
    model = model_of("(float[n] x, float[n] v) => (float[n] y) { y = SwiGLU(x, v) }", 28)
    assert_close(run(model, x, np.full_like(x, 2))[0], x * sigmoid(x.astype("float64")) * 2)


AFTER = {
    "log": "p = Sigmoid(x)  y = Log(p)",
    "silu": "p = Sigmoid(x)  y = Mul(x, p)",
    "quick_gelu": "a = Mul(x, two)  p = Sigmoid(a)  y = Mul(p, x)",
    "gemm": "a = Gemm(x, eye, bias)  y = Sigmoid(a)",
    "conv": "a = Reshape(x, image)  b = Conv(a, kernel, bias)  p = Sigmoid(b)  y = Flatten(p)",
    "folded": "a = Sub(bias, twenty)  p = Sigmoid(a)  y = Mul(x, p)",
    "ratio": "p = Sigmoid(x)  total = ReduceSum(p, last)  y = Div(p, total)",
    "pooled": "p = Sigmoid(x)  y = MatMul(p, positive)",
    "two_tails": "p = Sigmoid(x)  a = Mul(x, two)  q = Sigmoid(a)  y = Add(p, q)",
    "epsilon": "p = Sigmoid(x)  a = Add(p, epsilon)  y = Log(a)",
    "partly_biased": "p = Sigmoid(x)  y = Add(p, gaps)",
    "complement": "a = Neg(x)  p = Sigmoid(a)  y = Sub(one, p)",
    "amplified": "p = Sigmoid(x)  a = Mul(p, huge)  y = Add(a, bias)",
    "softplus": "a = Exp(x)  b = Add(a, one)  y = Log(b)",
    "mish": "a = Softplus(x)  b = Tanh(a)  y = Mul(x, b)",
    "saturated_tanh": "a = Tanh(x)  b = Mul(a, a)  y = Sub(one, b)",
    "tanh_gelu": 'y = Gelu<approximate = "tanh">(x)',
    "branch": """yes = Constant<value = bool {1}>()
        y = If(yes) <then_branch = a () => (p) { p = Sigmoid(x) },
                     else_branch = b () => (q) { q = Neg(x) }>""",
}
WEIGHTS = {
    **{
        name: np.array(number, "float32")
        for name, number in {
            "one": 1,
            "two": 2,
            "twenty": 20,
            "epsilon": 1e-12,
            "huge": 1e8,
        }.items()
    },
    "eye": np.eye(16, dtype="float32"),
    "kernel": np.eye(16, dtype="float32").reshape(16, 16, 1, 1),
    "positive": abs(random(16, 16)),
    "bias": np.linspace(0.5, 1, 16, dtype="float32"),
    "gaps": np.arange(16, dtype="float32") % 4,
    "image": np.array([-1, 16, 1, 1]),
    "last": np.array([1]),
}
TAIL = -np.array([[5.1, 6, 9.5, 10, *range(18, 30)], range(18, 34)], "float32")


def on_rows(nodes):
    weights = {name: array for name, array in WEIGHTS.items() if name in nodes}
    return model_of(f"(float[n, 16] x) => (float[n, 16] y) {{ {nodes} }}", **weights)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", AFTER)
def test_tails_survive_fusion_and_what_follows_them(name, device):
    model = on_rows(AFTER[name])
    x = TAIL[1:] if name == "saturated_tanh" else TAIL
    assert_close(
        run(model, x, device=device)[0], ReferenceEvaluator(model).run(None, {"x": x})[0], 1e-4
    )


@pytest.mark.parametrize(
    "fused, plain",
    [
        ('y = com.microsoft.FusedGemm<activation = "Sigmoid">(x, eye, bias)', AFTER["gemm"]),
        (
            """a = Reshape(x, image)
            p = com.microsoft.FusedConv<activation = "Sigmoid">(a, kernel, bias)  y = Flatten(p)""",
            AFTER["conv"],
        ),
        (
            "y = com.microsoft.FastGelu(x, bias)",
            'a = Add(x, bias)  y = Gelu<approximate = "tanh">(a)',
        ),
        ("a = com.microsoft.FusedMatMul(x, eye)  y = Sigmoid(a)", "y = Sigmoid(x)"),
    ],
)
def test_files_that_onnxruntime_has_fused_keep_their_tails(fused, plain):
    (want,) = ReferenceEvaluator(on_rows(plain)).run(None, {"x": TAIL[:, :] - 1})
    assert_close(run(on_rows(fused), TAIL - 1)[0], want, 1e-4)


STUMP = """nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [-15.0, 0.0, 0.0],
    nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
    nodes_missing_value_tracks_true = [0, 0, 0], class_treeids = [0, 0, 0, 0],
    class_nodeids = [1, 1, 2, 2], class_weights = [-23.0, 3.0, 14.0, -19.0]"""
CLASSIFIERS = [
    "LinearClassifier<coefficients = [-1., 1.], intercepts = [0.5, 0.], classlabels_ints = [0, 1]",
    "LinearClassifier<coefficients = [1.], intercepts = [0.5], classlabels_ints = [0, 1]",
    f"TreeEnsembleClassifier<{STUMP}, class_ids = [0, 0, 0, 0], classlabels_int64s = [0, 1]",
    f"TreeEnsembleClassifier<{STUMP}, class_ids = [0, 1, 2, 0], classlabels_int64s = [0, 1, 2]",
]


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=range(len(CLASSIFIERS)))
def test_classifiers_keep_their_small_probabilities(classifier):
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["ai.onnx.ml": 3]>
        g (float[n, 1] x) => (int64[n] label, float[n, k] p) {{
            label, p = ai.onnx.ml.{classifier}, post_transform = "LOGISTIC">(x)
        }}"""
    )
    x = np.array([[-14], [-20], [1], [30]], "float32")
    labels, probabilities = ReferenceEvaluator(model).run(None, {"x": x})
    got = run(model, x)
    np.testing.assert_array_equal(got[0], labels)
    assert_close(got[1], probabilities)


HIDDEN = {
    "bias": "p = Sigmoid(x)  a = Mul(x, p)  y = Gemm(a, positive, bias)",
    "next_layer": "p = Sigmoid(x)  a = Add(p, gaps)  b = Relu(a)  y = MatMul(b, positive)",
    "softmax": "p = Sigmoid(x)  a = MatMul(p, positive)  y = Softmax(a)",
    "residual": """a = LayerNormalization(x, bias)  b = Gelu<approximate = "tanh">(a)
        c = MatMul(b, positive)  y = Add(a, c)""",
    "plain_tanh": "y = Tanh(x)",
}


@pytest.mark.parametrize("name", HIDDEN)
def test_fast_kernels_stay_where_their_error_is_hidden(name):
    model = ir.from_proto(on_rows(HIDDEN[name]))
    before = list(model.graph)
    accuracy.correct(model)
    assert list(model.graph) == before


def recurrent(op, attributes, directions, opset=20, optional=True, feedback=1 / 3):
    """A layer whose gates all close when its inputs are near -20."""
    gates, states = (4, ["h", "c"]) if op == "LSTM" else (3, ["h"])
    inward = np.ones((directions, gates * 5, 3), "float32") / 3
    weights = {
        "w": inward + random(*inward.shape) / 50,
        "r": random(directions, gates * 5, 5) * feedback,
    }
    if op == "GRU":  # With no candidate, only the gate's share of the old state is left.
        weights["w"][:, 10:] = 0
    operands = "x, w, r"
    if optional:
        weights["b"] = random(directions, gates * 10) * (op == "LSTM")
        weights |= {f"{s}0": random(directions, 2, 5, seed=n) for n, s in enumerate(states)}
        operands += ', b, "", ' + ", ".join(f"{s}0" for s in states)
    if optional and op == "LSTM":
        weights["p"], operands = random(directions, 15), operands + ", p"
    results = ", ".join(f"float[d, 2, 5] {state}" for state in states)
    text = f"""(float[t, 2, 3] x) => (float[t, d, 2, 5] y, {results}) {{
        y, {", ".join(states)} = {op}<hidden_size = 5, {attributes}>({operands})
    }}"""
    return model_of(text, opset, **weights)


@pytest.mark.parametrize(
    "model",
    [
        recurrent("LSTM", 'direction = "forward"', 1, opset=9, optional=False),
        recurrent("LSTM", 'direction = "bidirectional"', 2),
        recurrent("GRU", 'direction = "reverse"', 1, opset=14),
        recurrent("GRU", 'direction = "bidirectional", linear_before_reset = 1', 2),
    ],
    ids=["lstm", "bidirectional_lstm", "reverse_gru", "bidirectional_gru"],
)
def test_closed_gates_let_their_small_share_through(model):
    for x, rtol in ((random(3, 2, 3) - 20, 1e-4), (random(3, 2, 3), 1e-3)):
        for got, want in zip(
            run(model, x), ReferenceEvaluator(model).run(None, {"x": x}), strict=True
        ):
            assert_close(got, want, rtol)


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_layer_whose_gates_always_close_runs_only_as_the_loop():
    model = recurrent("LSTM", 'direction = "bidirectional"', 2, feedback=20)
    corrected, x = ir.from_proto(model), random(2, 2, 3) - 20
    accuracy.correct(corrected)
    assert {"LSTM", "If"}.isdisjoint(node.op_type for node in corrected.graph.all_nodes())
    for got, want in zip(run(model, x), ReferenceEvaluator(model).run(None, {"x": x}), strict=True):
        assert_close(got, want, 1e-3)


def test_closed_gates_are_noticed_in_one_row_of_many():
    weights = {"w": abs(random(1, 16, 3)) / 20 + 0.3, "r": random(1, 16, 4) / 3}
    text = "(float[t, n, 3] x) => (float[1, n, 4] h) { y, h = LSTM<hidden_size = 4>(x, w, r) }"
    model, x = model_of(text, **weights), random(2, 20000, 3) / 10
    x[:, 0] = -7
    (want,) = ReferenceEvaluator(model).run(None, {"x": x[:, :1]})
    assert_close(run(model, x)[0][:, :1], want, 1e-4)


def test_a_rerun_can_be_dropped_for_back_ends_with_exact_gates():
    model = ir.from_proto(recurrent("LSTM", 'direction = "forward"', 1))
    accuracy.correct(model)
    drop_reruns(model)
    assert [node.op_type for node in model.graph] == ["LSTM"]
    assert [value.name for value in model.graph.outputs] == ["y", "h", "c"]


def test_sigmoids_can_be_put_back_for_back_ends_with_exact_ones():
    model = ir.from_proto(on_rows("p = Sigmoid(x)  q = Mul(x, p)  r = Log(p)  y = Add(q, r)"))
    accuracy.correct(model)
    restore_sigmoids(model)
    assert [node.op_type for node in model.graph] == ["Sigmoid", "Mul", "Log", "Add"]


@pytest.mark.parametrize("width", [1, 8])
def test_an_even_channel_is_normalised_to_its_bias(width):
    weights = {"s": np.float32([1.3, 0.7]), "b": np.float32([0.086, -0.25])}
    text = "(float[n, 2, w] x) => (float[n, 2, w] y) { y = InstanceNormalization(x, s, b) }"
    (y,) = run(model_of(text, **weights), np.full((1, 2, width), 255, "float32"))
    assert_close(y, np.broadcast_to(weights["b"][:, None], y.shape), 1e-6)
