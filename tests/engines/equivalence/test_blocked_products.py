"""A large product gives the same answers as a convolution, and other products stay as they are."""

from types import SimpleNamespace

import onnx_ir as ir
import pytest

from jitserve_engines.compiler import blocked_products
from jitserve_engines.compiler.blocked_layout import block_size
from jitserve_engines.compiler.compiling import compile_layer
from jitserve_engines.formats import OnnxFunction, SavedLayer
from jitserve_engines.runtime.engine import Run
from tests.engines.equivalence.forms import checked, kernels, model_of, reference
from tests.engines.runtime.graphs import random
from tests.layers import assert_matches

pytestmark = pytest.mark.skipif(block_size() != 16, reason="needs AVX-512")

WEIGHTS = {
    "w": random(32, 48),
    "turned": random(48, 32),
    "odd": random(32, 40),
    "b": random(48),
    "column": random(3, 1),
}


@pytest.fixture(autouse=True)
def _small_weights_count_as_large(monkeypatch):
    monkeypatch.setattr(blocked_products, "SMALLEST_BYTES", 4096)


def weights(body):
    words = "".join(c if c.isalnum() else " " for c in body).split()
    return {name: array for name, array in WEIGHTS.items() if name in words}


@pytest.mark.parametrize(
    "body",
    [
        "y = Gemm(x, w)",
        "y = Gemm<transB=1>(x, turned, b)",
        "g = Gemm(x, w, b)  r = Relu(g)  y = Gemm(r, turned)",
        "p = MatMul(x, w)  y = Add(p, b)",
    ],
)
def test_a_large_product_runs_as_a_convolution_on_any_number_of_rows(body):
    inputs = {"x": random(3, 32)}
    engine = checked(body, inputs, weights(body), atol=1e-4, dynamic=True)
    assert "Conv" in kernels(engine) and not any("Gemm" in op for op in kernels(engine))
    model = model_of(body, inputs, weights(body), dynamic=True)
    for rows in (0, 1, 37):
        x = random(rows, 32)
        assert_matches(engine.run([x], Run(trial=True)), reference(model, {"x": x}), 1e-4, 1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "y = Gemm<alpha=2.0>(x, w, b)",
        "y = Gemm<beta=2.0>(x, w, b)",
        "y = Gemm(x, w, column)",
        "y = Gemm(x, odd)",
        "g = Gemm(x, w, b)  y = LeakyRelu(g)",
        "g = Gemm(x, w)  y = Gemm<transB=1>(g, w)",
    ],
)
def test_other_products_stay(body):
    engine = checked(body, {"x": random(3, 32)}, weights(body), atol=1e-4)
    assert "Conv" not in kernels(engine)


def test_functions_that_share_a_weight_pack_it_alike():
    shared = {"w": random(64, 64)}
    bodies = {"rows": ("y = Gemm(x, w)", (3, 64)), "steps": ("y = MatMul(x, w)", (3, 5, 64))}
    functions = {
        name: OnnxFunction(
            ir.from_proto(model_of(body, {"x": random(*shape)}, shared, dynamic=True))
        )
        for name, (body, shape) in bodies.items()
    }
    for function in compile_layer(SavedLayer(functions, (), 0)).functions:
        assert kernels(SimpleNamespace(compiled=function)) in (["Gemm"], ["MatMul"])
