"""Spare channels keep an image in onnxruntime's blocked layout, and reach no answer."""

import re

import numpy as np
import pytest

from jitserve_engines.compiler import blocked_channels
from jitserve_engines.compiler.blocked_layout import block_size
from tests.engines.equivalence.forms import checked, kernels, model_of, reference
from tests.engines.runtime.graphs import random
from tests.layers import assert_matches

START = "c = Conv(x, widen, b)  a = Relu(c)"
POOL = "MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(a)"
DEPTHWISE = "Conv<group=20, pads=[1, 1, 1, 1]>(a, depthwise, b)"
NEAREST = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
FILLED = {
    "pool": f"p = {POOL}  y = Conv(p, narrow)",
    "depthwise": f"d = {DEPTHWISE}  y = Conv(d, narrow)",
    "residual": "d = Conv(a, square)  s = Add(a, d)  y = Conv(s, narrow)",
    "two_makers": "d = Conv(x, widen)  s = Mul(d, a)  y = Conv(s, narrow)",
    "gate": "p = ReduceMean<axes=[2, 3]>(a)  e = Conv(p, square)  g = HardSigmoid(e)"
    "  m = Mul(a, g)  y = Conv(m, narrow)",
    "join": f"p = {POOL}  d = {DEPTHWISE}  j = Concat<axis=1>(p, c, d)  y = Conv(j, of_three)",
    "norm": "n = BatchNormalization(a, b, b, b, positive)  y = Conv(n, narrow)",
    "numbers": "p = Add(a, two)  q = Div(two, p)  y = Conv(q, narrow)",
    "resize": f'r = Resize<{NEAREST}>(a, "", twice)  y = Conv(r, narrow)',
}
LEFT_ALONE = {
    "returned": f"y = {POOL}",
    "softmax": "s = Softmax<axis=1>(a)  y = Conv(s, narrow)",
    "mean_of_channels": "m = ReduceMean<axes=[1]>(a)  s = Sub(a, m)  y = Conv(s, narrow)",
    "joined_rows": "j = Concat<axis=2>(a, c)  y = Conv(j, narrow)",
    "join_returned": "y = Concat<axis=1>(a, c)",
    "size_read": "s = Size(a)  f = Cast<to=1>(s)  d = Conv(a, narrow)  y = Add(d, f)",
    "groups": "y = Conv<group=2>(a, halves)",
    "as_weights": "d = Conv(a, a)  y = Relu(d)",
}
WEIGHTS = {
    "widen": random(20, 16, 1, 1),
    "narrow": random(16, 20, 1, 1),
    "square": random(20, 20, 1, 1) / 4,
    "depthwise": random(20, 1, 3, 3),
    "of_three": random(16, 60, 1, 1),
    "halves": random(16, 10, 1, 1),
    "b": random(20),
    "positive": abs(random(20)) + 1,
    "two": np.float32(2),
    "twice": np.float32([1, 1, 2, 2]),
}
X = {"x": random(2, 16, 5, 6)}


def parts_of(steps):
    body = f"{START}  {steps}"
    return body, X, {name: w for name, w in WEIGHTS.items() if name in re.findall(r"\w+", body)}


def filled(model, block, monkeypatch):
    monkeypatch.setattr(blocked_channels, "block_size", lambda: block)
    return type(model).FromString(blocked_channels.fill_blocks(model.SerializeToString(), bytes))


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("name", FILLED)
def test_spare_channels_change_no_answer(name, block, monkeypatch):
    model = model_of(*parts_of(FILLED[name]))
    wider = filled(model, block, monkeypatch)
    assert wider != model
    assert_matches(reference(wider, X), reference(model, X), 1e-4, 1e-4)


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_an_image_whose_channels_could_show_gets_none(name, monkeypatch):
    model = model_of(*parts_of(LEFT_ALONE[name]))
    assert filled(model, 16, monkeypatch) == model


def test_an_infinity_that_an_activation_removes_leaves_no_nan(monkeypatch):
    body, _, weights = parts_of("y = Conv(a, narrow)")
    model = model_of(body, X, weights | {"widen": abs(weights["widen"])})
    x = {"x": np.full_like(X["x"], -np.inf)}
    assert not reference(filled(model, 16, monkeypatch), x)[0].any()


@pytest.mark.skipif(block_size() == 1, reason="this processor has no blocked layout")
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_pooled_and_joined_image_is_converted_only_at_the_ends(dynamic):
    engine = checked(*parts_of(FILLED["join"]), dynamic=dynamic)
    assert not engine.compiled.notes and engine.compiled.optimised is not None
    ops = kernels(engine)
    assert (ops.count("ReorderInput"), ops.count("ReorderOutput")) == (1, 1)
