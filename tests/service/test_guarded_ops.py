"""Calls that would crash a kernel get an answer or a 400, and cost the server no worker."""

import pytest

from tests.engines.runtime.graphs import random, save
from tests.serving import Server

pytestmark = pytest.mark.slow

EINSUM = """(float[n, 5, 8] a, float[n, 4, 8] b) => (float[n, 5, 4] y) {
    y = Einsum<equation = "bid,bjd->bij">(a, b)
}"""
CONV = "(float[1, 1, 4] x, float[1, 1, k] w) => (float[1, 1, m] y) { y = Conv(x, w) }"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    save(root / "einsum" / "model.onnx", EINSUM)
    save(root / "conv" / "model.onnx", CONV)
    with Server(root) as running:
        workers = running.workers
        yield running
        assert running.workers == workers


def infer(server, model, **arrays):
    inputs = [
        {"name": name, "datatype": "FP32", "shape": array.shape, "data": array.ravel().tolist()}
        for name, array in arrays.items()
    ]
    return server.post(f"/v2/models/{model}/infer", {"inputs": inputs})


def test_an_empty_batch_for_an_einsum_is_answered(server):
    (output,) = infer(server, "einsum", a=random(0, 5, 8), b=random(0, 4, 8)).json()["outputs"]
    assert (output["shape"], output["data"]) == ([0, 5, 4], [])


def test_an_empty_window_is_refused_with_the_reason(server):
    reply = infer(server, "conv", x=random(1, 1, 4), w=random(1, 1, 0))
    assert reply.status_code == 400
    assert "expected weights that are not empty for Conv" in reply.text
    assert infer(server, "conv", x=random(1, 1, 4), w=random(1, 1, 2)).status_code == 200
