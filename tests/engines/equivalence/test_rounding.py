"""No default of onnxruntime rounds or saturates where the file does not say so."""

import functools

import ml_dtypes
import numpy as np
import onnx_ir as ir
import pytest

from jitserve_engines.compiler.compiling import compile_model
from tests.engines.equivalence import forms
from tests.engines.equivalence.forms import kernels, model_of
from tests.engines.runtime.graphs import random
from tests.layers import assert_matches

checked = functools.partial(forms.checked, opset=19)

# With powers of two as scales, float32 computes these exactly.
SCALES = {"sx": 2.0**-5, "sw": 2.0**-6, "sy": 1.0}
MATRICES, IMAGES = ((5, 32), (32, 8)), ((1, 16, 5, 5), (16, 16, 3, 3))
BOTH = "a = DequantizeLinear(x, sx, zx)  b = DequantizeLinear(w, sw, zw)  "
ROUNDED = "  y = QuantizeLinear(p, sy, zx)"


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


PRODUCTS = {
    "MatMulInteger": ("y = MatMulInteger(x, w, zx, zw)", MATRICES),
    "MatMulInteger_without_zeros": ("y = MatMulInteger(x, w)", MATRICES),
    "ConvInteger": ("y = ConvInteger(x, w, zx, zw)", IMAGES),
    "QLinearMatMul": ("y = QLinearMatMul(x, sx, zx, w, sw, zw, sy, zx)", MATRICES),
    "QLinearConv": ("y = QLinearConv(x, sx, zx, w, sw, zw, sy, zx)", IMAGES),
    "MatMul": (BOTH + "y = MatMul(a, b)", MATRICES),
    "MatMul_transposed": (BOTH + "t = Transpose(b)  y = MatMul(a, t)", ((5, 32), (8, 32))),
    "Gemm": (BOTH + "p = Gemm(a, b)" + ROUNDED, MATRICES),
    "Conv": (BOTH + "p = Conv(a, b)" + ROUNDED, IMAGES),
}


@pytest.mark.parametrize("given", ["constant", "at run time"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_uint8_times_int8_does_not_saturate(name, given):
    body, (left, right) = PRODUCTS[name]
    inputs, w = {"x": integers("uint8", *left)}, {"w": integers("int8", *right, seed=1)}
    weights = {**SCALES, "zx": np.uint8(4), "zw": np.int8(-3)}
    inputs, weights = (inputs, weights | w) if given == "constant" else (inputs | w, weights)
    engine = checked(body, inputs, weights, rtol=0, atol=0)
    assert not {"MatMul", "Gemm", "Conv"} & set(kernels(engine))  # It still computes in integers.


@pytest.mark.parametrize("weights", ["uint8", "int8"])
@pytest.mark.parametrize("name", ["MatMulInteger", "ConvInteger", "MatMul"])
def test_int8_activations_do_not_saturate(name, weights):
    body, (left, right) = PRODUCTS[name]
    w = integers(weights, *right, seed=1)
    constants = {**SCALES, "w": w, "zx": np.int8(4), "zw": w.dtype.type(3)}
    checked(body, {"x": integers("int8", *left)}, constants, rtol=0, atol=0)


def test_int8_activations_that_onnxruntime_makes_uint8_do_not_saturate():
    body = """q = QuantizeLinear(x, sx, zx)  a = DequantizeLinear(q, sx, zx)
        b = DequantizeLinear<axis = 0>(w, each)  p = Conv(a, b)
        r = QuantizeLinear(p, sy, zx)  y = DequantizeLinear(r, sy, zx)"""
    weights = {"w": integers("int8", *IMAGES[1]), "each": np.full(16, 2**-6, "float32")}
    engine = checked(body, {"x": 2 * random(*IMAGES[0])}, {**SCALES, **weights, "zx": np.int8(0)})
    assert "QLinearConv" in kernels(engine)


def test_dynamic_quantisation_does_not_saturate():
    body = """q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, z)
        c = Cast<to = 1>(i)  t = Mul(s, sw)  y = Mul(c, t)"""
    engine = checked(body, {"x": random(5, 32)}, {**SCALES, "w": integers("int8", 32, 8)})
    assert kernels(engine) == ["DynamicQuantizeMatMul"]


@pytest.mark.parametrize(
    ("call", "x", "shape"),
    [
        ("QGemm(x, sx, zx, w, sw, zw)", integers("uint8", 5, 32), (32, 8)),
        ("MatMulIntegerToFloat(x, w, sx, sw, zx, zw)", integers("uint8", 5, 32), (32, 8)),
        ("DynamicQuantizeMatMul(x, w, sw, zw)", random(5, 32), (32, 8)),
        (
            'QAttention<num_heads = 2>(x, w, bias, sx, sw, "", zx, zw)',
            integers("uint8", 2, 3, 32),
            (32, 24),
        ),
        (
            'DynamicQuantizeLSTM<hidden_size = 8>(x, w, w, "", "", "", "", "", s1, z1, s1, z1)',
            random(4, 3, 8),
            (1, 8, 32),
        ),
    ],
    ids=lambda value: value.partition("(")[0].partition("<")[0] if isinstance(value, str) else "",
)
def test_onnxruntimes_own_ops_give_for_int8_what_they_give_for_uint8(call, x, shape):
    def outputs(dtype, offset):
        w, zero = (integers("int8", *shape).astype(int) + offset).astype(dtype), dtype(offset)
        weights = {**SCALES, "w": w, "zx": np.uint8(4), "zw": zero, "z1": [zero]}
        weights |= {"s1": np.float32([2**-7]), "bias": random(24)}
        model = model_of(f"y = com.microsoft.{call}", {"x": x}, weights)
        model.graph.output[0].type.tensor_type.elem_type = ir.DataType.FLOAT
        return compile_model(ir.from_proto(model)).run([x])

    assert_matches(outputs(np.int8, 0), outputs(np.uint8, 128), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("attributes", "w", "scale"),
    [
        ("", integers("int8", 32, 8), 0.01),
        ("<axis = 0>", integers("int8", 32, 8), abs(random(32)) / 100),
        ("<axis = 1>", integers("uint8", 32, 8), abs(random(8)) / 100),
        (
            "<axis = 0, block_size = 16>",
            (integers("int8", 32, 8) // 16).astype(ml_dtypes.int4),
            abs(random(2, 8)),
        ),
    ],
)
def test_quantised_weights_leave_activations_in_float(attributes, w, scale):
    body = f"b = DequantizeLinear{attributes}(w, s)  y = MatMul(x, b)"
    checked(body, {"x": random(5, 32)}, {"w": w, "s": scale}, opset=21)


def through(source, result, scale):
    quantised = f"{result}_q = QuantizeLinear({source}, {scale}, z)"
    return f" {quantised}  {result} = DequantizeLinear({result}_q, {scale}, z) "


STEPS = {"s": 0.1, "t": 0.2, "u": 0.3, "z": np.uint8(128)}
PAIR = {"x": integers("uint8", 2, 8, 6, 6), "v": integers("uint8", 2, 8, 6, 6, seed=1)}
NEAR_ZERO = {"x": integers("uint8", 4, 4) // 16 + 120}
SMALL = {**STEPS, "w": integers("uint8", 4, 4, seed=1) // 16 + 120, "c": np.int32([9, -20, 30, 7])}
SQUARES = "a = DequantizeLinear(x, s, z)  b = DequantizeLinear(w, s, z)  "
EXACT = {
    "two_roundings": (
        through("x", "a", "u") + through("a", "y", "s"),
        {"x": 5 * random(99)},
        STEPS,
    ),
    "float_weights": (
        through("x", "a", "s") + "p = Conv(a, w, b)" + through("p", "y", "s"),
        {"x": random(1, 4, 5, 5)},
        {**STEPS, "w": random(4, 4, 3, 3), "b": random(4)},
    ),
    "signed_values_reshaped": (
        "a = DequantizeLinear(x, s)  y = Reshape(a, flat)",
        {"x": integers("int8", 4, 2)},
        {"s": 0.1, "flat": [-1]},
    ),
    "relu_and_a_negative_scale": (
        "r = Relu(x)  y = QuantizeLinear(r, s, z)",
        {"x": random(99)},
        {"s": -0.1, "z": np.uint8(0)},
    ),
    **{
        op: (
            "a = DequantizeLinear(x, s, z)  b = DequantizeLinear(v, u, z)"
            f"  p = {op}(a, b)  y = QuantizeLinear(p, t, z)",
            PAIR,
            STEPS,
        )
        for op in ("Add", "Mul")
    },
    "bias_of_another_scale": (
        SQUARES + "d = DequantizeLinear(c, u)  y = Gemm(a, b, d)",
        NEAR_ZERO,
        SMALL,
    ),
    "bias_after_a_product": (
        SQUARES + "d = DequantizeLinear(c, u)  p = MatMul(a, b)  y = Add(p, d)",
        NEAR_ZERO,
        SMALL,
    ),
    "scales_along_the_summed_axis": (
        "a = DequantizeLinear(x, s, z)  b = DequantizeLinear<axis = 0>(w, e)  y = MatMul(a, b)",
        NEAR_ZERO,
        {**SMALL, "e": abs(random(4))},
    ),
    "scales_for_each_row": (
        "i = MatMulInteger(x, w)  f = Cast<to = 1>(i)  m = Mul(rows, e)  y = Mul(f, m)",
        {**NEAR_ZERO, "rows": random(4, 1)},
        {**SMALL, "e": random(4)},
    ),
    "cast_to_float16": (
        "h = Cast<to = 10>(x)  f = Floor(h)  y = Cast<to = 1>(f)",
        {"x": np.float32([2.9999, 70000, -1e-9])},
        {},
    ),
    "cast_from_float16": (
        "h = Add(x, k)  y = Cast<to = 1>(h)",
        {"x": np.float16([0.3, 65000])},
        {"k": np.float16(1000)},
    ),
    "chain_of_casts": (
        "i = Cast<to = 3>(x)  b = Cast<to = 9>(i)  y = Cast<to = 7>(b)",
        {"x": np.int64([256, 3, -1])},
        {},
    ),
    "denormals": ("y = Mul(x, k)", {"x": np.float32([1e-39, 1e-42])}, {"k": 2.0}),
}


@pytest.mark.parametrize("name", EXACT)
def test_values_are_rounded_only_where_the_file_says(name):
    checked(*EXACT[name], atol=0 if name == "denormals" else 1e-5)
