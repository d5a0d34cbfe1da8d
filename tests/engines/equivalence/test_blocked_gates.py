"""A gated image stays in onnxruntime's blocked layout, and its product stays a product."""

import numpy as np
import onnx
import pytest

from jitserve_engines.compiler.blocked_gates import optimise_around
from jitserve_engines.runtime.engine import Run
from tests.engines.equivalence.forms import checked, kernels, model_of, reference
from tests.engines.runtime.graphs import random
from tests.layers import assert_matches

GATE = "c = Conv(p, down)  r = Relu(c)  e = Conv(r, up)  g = HardSigmoid(e)"
POOLED = f"a = Conv(x, w)  p = GlobalAveragePool(a)  {GATE}"
BLOCKS = {
    "residual_after": f"{POOLED}  m = Mul(g, a)  f = Conv(m, w)  y = Add(m, f)",
    "residual_within": f"{POOLED}  m = Mul(a, g)  s = Add(a, m)  y = Conv(s, w)",
    "mean": f"a = Conv(x, w)  p = ReduceMean<axes=[2, 3]>(a)  {GATE}  y = Mul(a, g)",
    "gates_the_input": f"{POOLED}  y = Mul(x, g)",
    "twin_products": f"{POOLED}  m = Mul(a, g)  n = Mul(a, g)  y = Max(m, n)",
    "beside_a_real_sum": f"{POOLED}  m = Mul(a, g)  n = Add(a, g)  y = Sub(m, n)",
    "gate_of_a_convolution": f"{POOLED}  f = Conv(x, w)  y = Mul(f, g)",
}


def weights(body, channels):
    shapes = {"w": (channels, channels), "down": (16, channels), "up": (channels, 16)}
    return {name: random(*shape, 1, 1) / 4 for name, shape in shapes.items() if f"{name})" in body}


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize(
    ("shape", "dynamic"), [((2, 32, 3, 5), True), ((2, 20, 3, 5), False), ((1, 16, 1, 1), False)]
)
def test_gated_blocks_give_the_reference_answers(name, shape, dynamic):
    body = BLOCKS[name]
    engine = checked(body, {"x": random(*shape)}, weights(body, shape[1]), dynamic=dynamic)
    assert not engine.compiled.notes and engine.compiled.optimised is not None


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("name", ["residual_after", "residual_within"])
def test_a_gated_image_is_converted_only_at_the_ends(name, opset):
    body, x = BLOCKS[name], random(2, 32, 3, 5)
    engine = checked(body, {"x": x}, weights(body, 32), dynamic=True, opset=opset)
    if "ReorderInput" not in (ops := kernels(engine)):
        pytest.skip("this processor has no blocked layout")
    assert (ops.count("ReorderInput"), ops.count("ReorderOutput")) == (1, 1)
    model = model_of(body, {"x": x}, weights(body, 32), dynamic=True)
    for other in (random(3, 32, 1, 7), random(1, 32, 4, 1)):
        assert_matches(engine.run([other]), reference(model, {"x": other}), 1e-4, 1e-5)
    assert engine.run([np.zeros((0, 32, 3, 5), "float32")], Run(trial=True))[0].shape == (
        0,
        32,
        3,
        5,
    )


GATED = f"{POOLED}  m = Mul(a, g)"
RESIDUALS = {
    "plain": (f"{GATED}  f = Conv(m, w)  y = Add(a, f)", 0),
    "padded": (f"{GATED}  f = Conv<pads=[2, 0, 0, 2]>(m, wide)  y = Add(f, a)", 0),
    "twice": (f"{GATED}  f = Conv(m, w)  s = Add(a, f)  h = Conv(s, w)  y = Add(h, a)", 0),
    "later_term": (f"{GATED}  f = Conv(m, w)  h = Conv(a, w)  i = Relu(h)  y = Add(f, i)", 0),
    "activated": (f"{GATED}  h = Conv(m, w)  f = Relu(h)  y = Add(a, f)", 1),
    "read_again": (f"{GATED}  f = Conv(m, w)  s = Add(a, f)  y = Max(s, f)", 1),
    "shrunk_to_a_pixel": (f"{GATED}  f = Conv(m, wide)  y = Add(a, f)", 1),
    "strided_to_a_pixel": (f"{GATED}  f = Conv<strides=[3, 3]>(m, w)  y = Add(a, f)", 1),
    "pooled": (f"{GATED}  q = GlobalAveragePool(m)  h = Conv(a, w)  y = Add(h, q)", 1),
}


@pytest.mark.parametrize("name", RESIDUALS)
def test_a_convolution_adds_a_residual_only_of_its_own_size(name):
    body, sums_left = RESIDUALS[name]
    given = weights(body, 32) | ({"wide": random(32, 32, 3, 3) / 12} if "wide" in body else {})
    engine = checked(body, {"x": random(2, 32, 3, 3)}, given, dynamic=True)
    assert not engine.compiled.notes
    if "ReorderInput" in (ops := kernels(engine)):
        assert ops.count("Add") == sums_left


def test_the_true_graph_is_optimised_if_a_seeming_sum_is_fused():
    def fusing(graph):
        model = onnx.load_model_from_string(graph)
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Add", "FusedAdd")
        return model

    body = BLOCKS["gates_the_input"]
    model = model_of(body, {"x": random(1, 16, 2, 2)}, weights(body, 16))
    assert optimise_around(model.SerializeToString(), fusing) == model
