import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import DIALECT, bools, case, floats, ints, layer_case, raw_op

LEGACY = {"only": "paddle2", "oracle": "saved"}
DOUBLE = {"rtol": 1e-11, "atol": 1e-14}
NAN, INF = np.nan, np.inf
LARGE = np.array([3, 2**31 + 5, 2**32 - 1, 7, 2**60 + 1, 2**60 + 3, -(2**31) - 7, -1])


def f32(*values):
    return np.array(values, "float32")


def each(names, module=paddle):
    """Calls all of the functions with the same inputs."""
    return lambda *inputs: [getattr(module, name)(*inputs) for name in names.split()]


def in_both_precisions(name, function, *inputs, **options):
    return {
        name: case(function, *(x.astype("float32") for x in inputs), **options),
        f"{name}_float64": case(
            function, *(x.astype("float64") for x in inputs), **(DOUBLE | options)
        ),
    }


def legacy(name, x, y=None, dtype="float32", **attributes):
    inputs = {"X": x} if y is None else {"X": x, "Y": y}
    return raw_op(name, inputs, {"Out": dtype}, **attributes)[0]


def nonzero(x):
    return np.where(x == 0, 3, x).astype(x.dtype)


ARITHMETIC = "add subtract multiply divide maximum minimum fmax fmin remainder"
COMPARISONS = "equal not_equal less_than less_equal greater_than greater_equal"
LOGICAL = each("logical_and logical_or logical_xor")
SIGNED = np.array([[-7.5], [-2], [-0.0], [0], [1], [6], [0.3]]), np.array([-2, -0.1, 0.1, 3.0])
EDGES = np.array([NAN, INF, -INF, -0.0, 0, 1, -2])
RANGE = np.array([-30, -6, -3, -1, -0.5, -1e-3, 0, 1e-7, 0.25, 0.5, 1, 2.5, 3, 6, 25, 80])
HALVES = np.array([-2.5, -1.5, -0.5, -0.2, 0, 0.49999997, 0.5, 1.5, 2.5, 2.7, 8388609, INF, NAN])

ARITHMETIC_CASES = {
    **in_both_precisions(
        "arithmetic",
        each(f"{ARITHMETIC} heaviside atan2 floor_divide"),
        *np.broadcast_arrays(*SIGNED),
    ),
    "broadcasting": case(
        lambda x, y, z: [*each(ARITHMETIC)(x, y), *each(ARITHMETIC)(z, x), z * z],
        *(floats(2, 1, 3), floats(4, 1, seed=1), floats(seed=2)),
        dynamic="all",
        more=[(floats(1, 4, 1), floats(4, 2, seed=1), floats(seed=3))],
    ),
    "empty_operands": case(
        each("add multiply maximum less_than"), floats(0, 3), floats(3), only="paddle3"
    ),
    "non_finite_operands": case(
        each(f"add multiply divide fmax fmin atan2 heaviside pow {COMPARISONS}"),
        *np.broadcast_arrays(EDGES.astype("float32")[:, None], EDGES.astype("float32")),
    ),
    "nan_wins": case(each("maximum minimum"), f32(NAN, 1), f32(1, NAN), only="paddle3"),
    "nextafter": case(
        paddle.nextafter,
        np.tile(f32(0, 1, -1, 1.9999999, 1e-45, 2e-38, INF, 3.4028235e38, NAN), 5),
        np.repeat(f32(-INF, 0, 1, INF, NAN), 9),
        rtol=0,
        atol=0,
    ),
    "copysign": case(
        lambda x, y: [paddle.copysign(x, y), 1 / paddle.copysign(x, y)],
        *(f32(-2, 0, 3, INF)[:, None], f32(-1, -0.0, 0, 2, -INF)),
        only="paddle3",
    ),
    **{
        f"{dtype}_arithmetic": case(
            each("add subtract multiply divide floor_divide remainder maximum minimum fmax fmin"),
            *(ints(6, 5, dtype=dtype), nonzero(ints(6, 5, seed=1, dtype=dtype))),
            bad=[(ints(1, 5, dtype=dtype), np.zeros((1, 5), dtype))],
            oracle="saved",
        )
        for dtype in ("int32", "int64")
    },
    "division_modes": case(
        lambda x, y, m, n: [
            paddle.divide(a, b, rounding_mode=mode)
            for a, b in [(x, y), (m, n)]
            for mode in ("trunc", "floor")
        ],
        *(floats(8, high=9, low=-9), floats(8, seed=1), ints(8), nonzero(ints(8, seed=1))),
        only="paddle3",
    ),
    "large_int64": case(
        lambda x, y: [
            *each(f"add subtract floor_divide remainder maximum minimum {COMPARISONS}")(x, y),
            x.abs(),
            x.sign() if DIALECT == "paddle3" else x * 3,
            x.clip(0, 100),
            (x + 1).abs(),
            x // 3,
            x % -5,
        ],
        *(LARGE[:, None], LARGE),
    ),
    "python_numbers": case(
        lambda x, n: [
            *((x + 1) * x, 2 - x, x * 0.5, x / 3, 3 / x, -x, x**2, x**3, x**-1, 2**x, x % 0.75),
            *((n + 1) * n, 2 - n, n * 3, n * 0.5, n / 2, n // 2, n // -2, n % 3, n**2, n**3, -n),
            *(x.abs() ** 0.5, x**0, x > 0.5, n == 2),
        ],
        *(floats(2, 3), ints(2, 3)),
    ),
    "mixed_dtypes": case(
        lambda x, y: [x + y, y * x, x - y.sum(), x < y, paddle.maximum(x, y.astype("float32"))],
        *(floats(3), floats(3, dtype="float64", seed=1)),
        only="paddle3",
    ),
    "boolean_arithmetic": case(
        each("add multiply equal not_equal less_than greater_equal"),
        *(bools(8), bools(8, seed=1)),
        only="paddle3",
    ),
    "integer_powers": case(paddle.pow, ints(8), ints(8, low=0, high=9)),
    "scale": case(
        lambda x, n, factor: [
            paddle.scale(x, 2.0, 1.0),
            paddle.scale(x, 2.0, 1.0, bias_after_scale=False),
            paddle.scale(x, factor, 0.5),
            paddle.scale(x, 1.0),
            1 / -(x - x),
            paddle.scale(n, 2.7, 1.9),
            paddle.scale(n, -3, 2, bias_after_scale=False),
        ],
        *(floats(2, 3), ints(4), f32(1.5)),
    ),
    "clip": case(
        lambda x, n, low: [
            *(x.clip(-1, 0.5), x.clip(min=0), x.clip(max=0), x.clip(low), x.clip(low, low + 1)),
            *(n.clip(-2, 3), n.clip(min=0), n.clip(max=1), n.astype("int32").clip(min=1)),
            x[:4].astype("float64").clip(max=0.25),
        ],
        *(f32(-3, -0.2, 0.4, 7, INF, -INF, NAN), ints(9), f32(-0.5)),
    ),
    "lerp_and_add_n": case(
        lambda x, y, w: [
            *(paddle.lerp(x, y, w), paddle.lerp(x, y, 0.25)),
            *(paddle.add_n([x, x, x * 2]), paddle.add_n([y])),
            *(paddle.logaddexp(x, y), paddle.hypot(x, y), paddle.nan_to_num(x / (x * 0))),
        ],
        *(floats(2, 3), floats(3, seed=1), floats(2, 1)),
        dynamic=(),
    ),
    "complex_arithmetic": case(
        lambda x, y: [
            paddle.as_real(z) if z.is_complex() else z
            for a, b in [(paddle.as_complex(x), paddle.as_complex(y))]
            for z in (a + b, a - b, a * b, a / b, a * 2 + 1, a.abs(), a.exp(), a @ b, a.sum(0))
        ],
        *(floats(2, 2, 2), floats(2, 2, 2, seed=1)),
    ),
    "legacy_axis": case(
        lambda x, y, z: [
            *(
                legacy(f"elementwise_{name}", x, y, axis=1)
                for name in ("add", "sub", "mul", "div", "max", "min", "mod")
            ),
            legacy("elementwise_sub", y, x, axis=1),
            legacy("elementwise_mul", x, z, axis=0),
            legacy("elementwise_add", x, x, axis=0),
            legacy("minus", x, x * x),
        ],
        *(floats(2, 3, 3, 2), floats(3), floats(2, 3)),
        **LEGACY,
    ),
}

UNARY_CASES = {
    **in_both_precisions(
        "unary",
        each(
            "abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 neg"
            " reciprocal rsqrt sign sin sinh sqrt square stanh tan tanh"
        ),
        np.concatenate([RANGE, [INF, -INF, NAN]]),
        rtol=2e-6,
        atol=1e-12,
    ),
    **in_both_precisions("rounding", each("round ceil floor trunc frac"), HALVES, rtol=0, atol=0),
    "round_to_decimals": case(
        lambda x: [paddle.round(x, decimals) for decimals in (1, 2, -1)],
        f32(0.25, -0.35, 15, 25, 3.14159),
        only="paddle3",
    ),
    "rint": case(lambda x: paddle._C_ops.rint(x), HALVES, only="paddle3"),
    "whole_logarithms": case(
        lambda x, y: [x.log2().floor(), x.log2().ceil(), y.log10().floor(), y.log10().ceil()],
        *(2.0 ** np.arange(-30, 50), f32(1, 10, 100, 1000, 1e6)),
    ),
    "unary_of_integers": case(each("abs square trunc exp log log1p expm1"), ints(6, low=1)),
    **in_both_precisions(
        "logit",
        lambda x: [paddle.logit(x), paddle.logit(x, 0.125)],
        np.array([-1, 0, 0.01, 0.5, 0.9, 1, 2]),
    ),
    **in_both_precisions(
        "gamma_functions",
        lambda x: [x.lgamma(), x.digamma(), *(paddle.polygamma(x, n) for n in (1, 2, 5))],
        np.array([-7.3, -2.25, -0.4, 1e-3, 0.5, 1, 1.4616, 2, 3.7, 11.9, 12.1, 170, 1e6]),
    ),
    "gamma_poles": case(each("lgamma digamma"), f32(0, -1, -4, INF, NAN), only="paddle3"),
    **in_both_precisions(
        "incomplete_gamma",
        each("gammaincc gammainc"),
        np.tile([0.1, 1, 2.5, 30, 400], (7, 1)),
        np.tile([[0], [0.2], [1.2], [3.4], [31], [390], [420]], (1, 5)),
        only="paddle3",
    ),
    "gammaln": case(lambda x: paddle.gammaln(x), f32(-1.5, 0.2, 1, 30), only="paddle3"),
    **in_both_precisions(
        "bessel", each("i0 i0e i1 i1e"), np.concatenate([RANGE, [19.9, 20.1, -12]])
    ),
    **in_both_precisions(
        "erfinv",
        paddle.erfinv,
        np.array([-1, -0.999999, -0.6, -1e-9, 0, 0.009, 0.011, 0.3, 0.5, 0.99, 1 - 2**-23, 1, 2]),
    ),
}

ACTIVATION_CASES = {
    **in_both_precisions(
        "activations",
        each(
            "relu relu6 elu celu selu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu"
            " log_sigmoid mish sigmoid silu softplus softshrink softsign swish tanhshrink"
            " thresholded_relu glu",
            F,
        ),
        RANGE,
    ),
    **in_both_precisions(
        "activation_attributes",
        lambda x: [
            *(F.elu(x, 0.5), F.elu(x, -2.0), F.celu(x, 2.0), F.celu(x, -2.0), F.selu(x, 1.5, 2.0)),
            *(F.gelu(x, True), F.hardshrink(x, 1.0), F.hardsigmoid(x, 0.25, 0.75)),
            *(F.hardtanh(x, -2.0, 0.5), F.leaky_relu(x, 0.25), F.leaky_relu(x, 2.0)),
            *(F.softplus(x, 2, 3), F.softplus(x, 0.5), F.softshrink(x, 1.0)),
            *(F.thresholded_relu(x, -0.5), F.rrelu(x, 0.125, 0.5, training=False)),
        ],
        RANGE,
    ),
    "swiglu": case(
        lambda x, y: [
            paddle.incubate.nn.functional.swiglu(x, y),
            paddle.incubate.nn.functional.swiglu(x),
            F.thresholded_relu(x, 0.5, -3.0),
        ],
        *(floats(2, 4), floats(2, 4, seed=1)),
        only="paddle3",
    ),
    "prelu": case(
        lambda x, one, three: [
            *(F.prelu(x, one), F.prelu(x, three), F.prelu(x, three, "NHWC")),
            *(F.prelu(x[:, :, 0, 0], three), F.prelu(x[:, :, 0], three, "NCL")),
            F.prelu(x.astype("float64"), three.astype("float64")),
        ],
        *(floats(2, 3, 2, 3), floats(1), floats(3)),
        dynamic=[(0,), (), ()],
    ),
    "prelu_layer": layer_case(lambda: paddle.nn.PReLU(3), floats(2, 3, 4)),
    "rrelu_is_saved_for_inference": case(
        lambda x: F.rrelu(x, training=True), floats(8), only="paddle3", oracle="saved"
    ),
    "legacy_activations": case(
        lambda x, alpha: [
            legacy("soft_relu", x, threshold=2.0),
            legacy("mish", x, threshold=1.0),
            legacy("brelu", x),
            raw_op("prelu", {"X": x, "Alpha": alpha}, {"Out": "float32"}, mode="element")[0],
            raw_op("pow", {"X": x, "FactorTensor": paddle.full([1], 2.0)}, {"Out": "float32"})[0],
        ],
        *(floats(2, 3, 2, low=-4, high=4), floats(1, 3, 2)),
        **LEGACY,
    ),
}

LOGIC_CASES = {
    "logical": case(
        lambda a, b, x, n: [
            *(z for p, q in [(a, b), (x, x.flip(0)), (n, n.flip(0))] for z in LOGICAL(p, q)),
            *(paddle.logical_not(z) for z in (a, x, n)),
            *(a & b, a | b, a ^ b, ~a),
        ],
        *(bools(2, 4), bools(4, seed=1), f32(0, 0.5, NAN, 0, 0), ints(6, low=-1, high=2)),
    ),
    "bitwise": case(
        lambda x, y: [
            z
            for dtype in ("uint8", "int8", "int16", "int32", "int64")
            for a, b in [(x.astype(dtype), y.astype(dtype))]
            for z in (a & b, a | b, a ^ b, ~a)
        ],
        *(ints(2, 3, low=-200, high=200), ints(3, seed=1)),
    ),
    "shifts": case(
        lambda x, y: [
            shift(x.astype(dtype), y.astype(dtype), is_arithmetic)
            for dtype in ("uint8", "int8", "int32", "int64")
            for shift in (paddle.bitwise_left_shift, paddle.bitwise_right_shift)
            for is_arithmetic in (True, False)
        ],
        *(np.array([[-100], [-1], [0], [5], [127]]), np.array([0, 1, 7, 8, 31, 40, 64, -1])),
        only="paddle3",
    ),
    "classes_of_numbers": case(
        lambda x, n: [
            z for y in (x, x.astype("float32"), n) for z in each("isnan isinf isfinite")(y)
        ],
        *(EDGES, ints(2)),
    ),
    "closeness": case(
        lambda x, y: [
            *(paddle.isclose(x, y), paddle.isclose(x, y, 0.1, 0.0, equal_nan=True)),
            *(paddle.isclose(x, y, 0.0, 0.5), paddle.allclose(x, y), paddle.allclose(x, x)),
            paddle.allclose(x, x, equal_nan=True),
        ],
        *(f32(1, 1, 10, 0, NAN, INF, 2), f32(1.000001, 1.105, 9.05, 1e-9, NAN, INF, 2.5)),
    ),
    "closeness_to_infinity": case(paddle.isclose, f32(1, INF, -INF, INF), f32(INF, 1, INF, INF)),
    "equal_all": case(
        lambda x, y: [paddle.equal_all(x, y), paddle.equal_all(x, x), paddle.equal_all(x, y[0])],
        *(ints(2, 3), ints(2, 3)),
        more=[(ints(2, 3), ints(2, 3, seed=1)), (ints(2, 3), ints(3, 3))],
    ),
    "where": case(
        lambda c, x, y, n: [
            *(paddle.where(c, x, y), paddle.where(c, x, 0.0 * x), paddle.where(c, n, -n)),
            paddle.where(x > 0, x, paddle.full_like(x, -INF)),
        ],
        *(bools(2, 3), floats(2, 3), floats(3), ints(2, 3)),
    ),
    "legacy_whole_tensor_tests": case(
        lambda x: [legacy(name, x, dtype="bool") for name in ("isnan", "isinf")],
        f32(1, NAN),
        more=[(f32(1, INF),), (f32(1, 2),)],
        **LEGACY,
    ),
}

CASES = ARITHMETIC_CASES | UNARY_CASES | ACTIVATION_CASES | LOGIC_CASES
