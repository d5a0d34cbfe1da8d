"""In ONNX files, integers keep their last digits and extremes keep a NaN."""

import numpy as np
import onnx.reference
import onnx_ir as ir
import pytest

import jitserve
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.corrections import specification
from jitserve_engines.errors import InputError, UnsupportedError
from tests.engines.runtime.graphs import proto, save

LARGE = [[2**55 + 1, 3, -1], [2**63 - 1, -(2**62), -7], [3**13, 3**13, 3**13], [1, 0, 1]]


def model_of(body, opset=18, dtype="int64", result="[a, b]"):
    return ir.from_proto(proto(f"({dtype}[n, m] x) => ({dtype}{result} y) {{ {body} }}", opset))


def run(body, x, *args, **kwargs):
    return compile_model(model_of(body, *args, **kwargs)).run([np.array(x)])[0].tolist()


def assert_exact(model, *calls):
    engine, evaluator = compile_model(model), onnx.reference.ReferenceEvaluator(ir.to_proto(model))
    for x in calls:
        (expected,) = evaluator.run(None, {"x": x})  # It widens some results, against the types.
        np.testing.assert_array_equal(engine.run([x])[0], expected.astype(x.dtype))


def over(op, axis, opset):
    if opset < 18:
        return f"y = {op}<axes = [{axis}]>(x)"
    return f"axes = Constant<value_ints = [{axis}]>() y = {op}(x, axes)"


@pytest.mark.parametrize("op", ["ReduceProd", "ReduceL1", "ReduceSumSquare"])
@pytest.mark.parametrize(
    ("opset", "dtype", "axis"), [(11, "int64", 1), (13, "int64", 0), (18, "int32", -1)]
)
def test_reductions_are_exact_and_wrap_around(op, opset, dtype, axis):
    x = np.array(LARGE).astype(dtype)
    assert_exact(model_of(over(op, axis, opset), opset, dtype), x, x % 5, x[:, :1], x[:0])


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("y = ReduceProd<keepdims = 0>(x)", ""),
        ('y = Einsum<equation = "ij->i">(x)', "[a]"),
        ('y = Einsum<equation = "ij,ik->k">(x, x)', "[a]"),
        ("e = Constant<value_int = 39>() y = Pow(x, e)", "[a, b]"),
        ("e = Constant<value_ints = [1]>() y = Pow(x, e)", "[a, b]"),
        ("e = Constant<value_ints = [0, 39, 63]>() y = Pow(x, e)", "[a, b]"),
    ],
)
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_products_and_powers_are_exact(body, result, dtype):
    assert_exact(model_of(body, 18, dtype, result), np.array(LARGE[:3]).astype(dtype))


def test_powers_with_exponents_of_any_size():
    body = "e = Constant<value_ints = [-3, -1, 1001, 64]>() y = Pow(x, e)"
    assert run(body, [[-1, 2, -1, 0]]) == [[-1, 0, -1, 0]]
    for x in ([[0, 1, 1, 1]], [[1, 1, 1, 2]]):
        with pytest.raises(InputError, match="integer Pow"):
            run(body, x)


def test_what_the_evaluator_rounds_too_is_exact():
    x = [[2**63 - 1, 2**63 - 3], [-(2**55) - 3, 2], [4, -1], [-4, 1]]
    assert run(over("ReduceMean", 1, 13), x, 13) == [[2**63 - 2], [-(2**54)], [1], [-1]]
    shrunk = run("y = Shrink<lambd = 1.5, bias = 1.5>(x)", [[2**55 + 3, -5, 1]])
    assert shrunk == [[2**55 + 1, -3, 0]]


@pytest.mark.parametrize(("op", "opset", "small"), [("ReduceL2", 13, 5), ("ReduceProd", 9, 12)])
def test_what_cannot_be_exact_is_refused_by_name(op, opset, small):
    assert run(over(op, 1, opset), [[3, 4]], opset) == [[small]]
    with pytest.raises(InputError, match=op):
        run(over(op, 1, opset), [[2**55 + 1, 3]], opset)


@pytest.mark.parametrize(
    ("op", "opset", "dtype"),
    [
        ("ReduceMax", 7, "float"),
        ("ReduceMin", 7, "double"),
        ("ReduceMin", 9, "double"),
        ("ReduceMax", 13, "float16"),
        ("ReduceMin", 18, "float"),
    ],
)
def test_extremes_keep_a_nan(op, opset, dtype):
    x = np.array([[1, np.nan, 2, 5], [np.inf, -np.inf, 0, 1], [1, 2, 3, 4]])
    x = x.astype(ir.DataType[dtype.upper()].numpy())
    assert_exact(model_of(over(op, 1, opset), opset, dtype), x)


@pytest.mark.parametrize(
    ("op", "reduction", "dtype", "third"),
    [
        ("ScatterND", "max", "float", 5),
        ("ScatterND", "min", "double", 1),
        ("ScatterElements", "max", "double", 5),
        ("ScatterElements", "min", "float", 1),
    ],
)
def test_scattered_extremes_keep_a_nan(tmp_path, op, reduction, dtype, third):
    shape = "5, 1" if op == "ScatterND" else "5"
    body = f"""i = Constant<value = int64[{shape}] {{0, 0, 1, 2, 3}}>()
    u = Constant<value = {dtype}[5] {{nan, 2, 3, 5, nan}}>()
    y = {op}<reduction = "{reduction}">(x, i, u)"""
    text = f'<ir_version: 9, opset_import: ["" : 18]> f ({dtype}[5] x) => ({dtype}[5] y) {{{body}}}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    (y,) = jitserve.load(tmp_path)([1, np.nan, 1, 1, -np.inf])
    np.testing.assert_array_equal(y, [np.nan, np.nan, third, np.nan, -np.inf])


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "double"])
def test_extremes_of_an_unstated_type_are_scattered(dtype):
    body = """i = Constant<value = int64[1, 2] {1, 1}>() t = Add(x, x)
    y = ScatterElements<reduction = "max", axis = 1>(t, i, t)"""
    assert run(body, np.array([[7, 3]], dtype), dtype=dtype) == [[14, 14]]


@pytest.mark.parametrize(
    "body",
    [
        "s = Shape(x) p = ReduceProd(s) y = Reshape(x, p)",
        """top = ReduceMax<axes = [1]>(x) d = Sub(x, top) e = Exp(d)
        s = ReduceSum<axes = [1]>(e) y = Div(e, s)""",
    ],
)
def test_sizes_and_softmaxes_are_left_alone(body):
    model = model_of(body, 11, "float")
    before = list(model.graph)
    specification.enforce("forward", model)
    assert list(model.graph) == before


def test_a_refused_file_gets_no_advice_about_layers(tmp_path):
    text = "(float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x) }"
    with pytest.raises(UnsupportedError, match=r"Export the model again without these\.$"):
        jitserve.load(save(tmp_path / "model.onnx", text))
