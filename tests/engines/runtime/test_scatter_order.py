"""Writes to one place apply in order, on any number of threads."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from jitserve_engines.backends.onnxruntime import sessions
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.errors import InputError
from tests.engines.runtime.graphs import proto, random

SIGNATURE = "(float[a, b] x, int64[n, d] at, float[n, b] u) => (float[a, b] y)"
SCATTER = 'ScatterND<reduction = "{}">(x, at, u)'
REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
IN_A_BRANCH = """count = Size(at) some = Cast<to = 9>(count) y = If(some) <
    then_branch = a () => (float[a, b] put) {{ put = {} }},
    else_branch = b () => (float[a, b] same) {{ same = Identity(x) }}
>"""


def on_threads(model):
    """Every run of it has four threads, whatever the machine."""
    engine = compile_model(ir.from_proto(model), rewritten=False)
    session = sessions.open_session(engine.compiled, engine.place, threads=4)
    return OrtEngine(engine.compiled, engine.place, session)


def in_order(x, at, updates, reduction="none"):
    result, places = x.copy(), at.reshape(-1, at.shape[-1])
    rows = updates.reshape(len(places), *x.shape[at.shape[-1] :])
    if reduction in REDUCTIONS:
        REDUCTIONS[reduction].at(result, tuple(places.T), rows)
    else:
        for place, row in zip(places, rows, strict=True):
            result[tuple(place)] = row
    return result


def assert_in_order(model, reduction):
    at = np.random.default_rng(0).integers(-3, 3, (20_000, 1))
    inputs = [random(3, 64), at, 1 + random(len(at), 64, seed=1) / 100]
    engine, expected = on_threads(model), in_order(*inputs, reduction)
    for _ in range(5):
        np.testing.assert_array_equal(engine.run(inputs)[0], expected)


def untyped(dtype, reduction="none", opset=20):
    """For operands of any rank."""
    scatter = "ScatterND(x, at, u)" if reduction == "none" else SCATTER.format(reduction)
    text = f"({dtype}[] x, int64[] at, {dtype}[] u) => ({dtype}[] y) {{ y = {scatter} }}"
    return on_threads(proto(text, opset))


@pytest.mark.parametrize("reduction", ["none", *REDUCTIONS])
def test_many_writes_to_few_places(reduction):
    assert_in_order(proto(f"{SIGNATURE} {{ y = {SCATTER.format(reduction)} }}"), reduction)


def test_in_a_branch():
    assert_in_order(proto(f"{SIGNATURE} {{ {IN_A_BRANCH.format(SCATTER.format('add'))} }}"), "add")


def test_in_a_function_of_the_file():
    model = proto(f"{SIGNATURE} {{ y = own.put(x, at, u) }}")
    header = '<domain: "own", opset_import: ["": 20]>'
    function = f"{header} put (x, at, u) => (y) {{ y = {SCATTER.format('add')} }}"
    model.functions.append(onnx.parser.parse_function(function))
    model.opset_import.add(domain="own", version=1)
    assert_in_order(model, "add")


def test_with_constant_indices():
    at, updates = np.arange(20_000).reshape(-1, 1) % 3, random(20_000, 64)
    text = f"(float[3, 64] x, float[20000, 64] u) => (float[3, 64] y) {{ y = {SCATTER} }}"
    engine = on_threads(proto(text.replace("{}", "add"), at=at))
    expected = in_order(random(3, 64), at, updates, "add")
    np.testing.assert_array_equal(engine.run([random(3, 64), updates])[0], expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_scatter_elements_needs_no_help(axis):
    signature = "(float[a, b] x, int64[n, m] at, float[n, m] u) => (float[a, b] y)"
    scatter = f'ScatterElements<axis = {axis}, reduction = "add">(x, at, u)'
    at, updates = np.random.default_rng(0).integers(0, 3, (600, 600)), random(600, 600)
    expected, places = random(600, 600, seed=1), list(np.indices(at.shape))
    answer = on_threads(proto(f"{signature} {{ y = {scatter} }}")).run([expected, at, updates])[0]
    places[axis] = at
    np.add.at(expected, tuple(places), updates)
    np.testing.assert_array_equal(answer, expected)


@pytest.mark.parametrize("opset", [11, 13, 20])
def test_any_rank_and_depth(opset):
    engine, draw = untyped("float", opset=opset), np.random.default_rng(0)
    for shape in [(4,), (2, 3, 4), (3, 1, 2, 5), (3, 2, 0)]:
        for depth in range(1, len(shape) + 1 - (0 in shape)):
            for count in [(), (0,), (1,), (9,), (3, 4)]:
                sizes = np.array(shape[:depth])
                at = draw.integers(-sizes, sizes, (*count, depth))
                inputs = [random(*shape), at, np.asarray(random(*count, *shape[depth:], seed=1))]
                np.testing.assert_array_equal(engine.run(inputs)[0], in_order(*inputs))


@pytest.mark.parametrize(
    ("name", "dtype", "reduction"),
    [
        ("int64", "int64", "add"),
        ("uint8", "uint8", "max"),
        ("bool", "bool", "add"),
        ("float16", "float16", "none"),
        ("double", "float64", "mul"),
        ("string", "str", "none"),
    ],
)
def test_other_types(name, dtype, reduction):
    x, updates = (np.array(values).astype(dtype) for values in ([0, 2, 3], [4, 0, 6, 7]))
    if dtype == "str":
        x, updates = x.astype(object), updates.astype(object)
    inputs = [x, np.array([[1], [0], [1], [1]]), updates]
    answer = untyped(name, reduction).run(inputs)[0]
    np.testing.assert_array_equal(answer, in_order(*inputs, reduction))


@pytest.mark.parametrize(
    ("at", "update_shape"),
    [([[1, 0], [0, 3]], (2,)), ([[1, 0], [1, -4]], (2,)), ([[1], [0]], (3, 2))],
)
def test_a_wrong_call_is_refused_though_its_flat_places_would_fit(at, update_shape):
    with pytest.raises(InputError):
        untyped("float").run([random(2, 3), np.array(at), random(*update_shape)])
