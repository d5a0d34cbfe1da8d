"""What TF Serving's clients rely on, and raw bodies with a query string."""

import base64

import numpy as np
import pytest

from tests.onnx_models import adder, echo, save
from tests.service.functions.folders import copy_code, result, route, write_code
from tests.serving import Server

SHORT = "@jitserve.function\ndef forward(x: list[int]) -> list[int]:\n    return x[:2]"


def b64(text):
    return {"b64": base64.b64encode(text.encode()).decode()}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for number in (1, 2, 3):
        adder(root / f"m/{number}", number)
    (root / "m/3/model.onnx").write_bytes(b"damaged")
    (root / "m/jitserve.toml").write_text("keep = 2")
    echo(root / "echo")
    copy_code("values", root / "values")
    write_code(root / "short", SHORT)

    def scaled(g):
        g.output("y", g.input("x", "uint8", [-1]) * g.input("by", "uint8", []))

    save(root / "scaled/model.onnx", scaled)
    save(root / "text/model.onnx", lambda g: g.output("y_bytes", g.input("x", object, [-1])))
    save(
        root / "top/model.onnx",
        lambda g: g.output("y", g.op("Slice", g.input("x", "f4", [-1]), [0], [2])),
    )
    with Server(root, "--allow-python") as running:
        yield running


@pytest.mark.parametrize(
    "body",
    [
        {"instances": [b64("飞桨"), "plain"]},
        {"instances": [{"x": b64("飞桨")}, {"x": b64("plain")}]},
        {"inputs": [b64("飞桨"), b64("plain")]},
        {"inputs": {"x": [b64("飞桨"), "plain"]}},
    ],
)
def test_strings_travel_as_b64_and_so_does_an_output_named_for_bytes(server, body):
    (answer,) = server.post("/v1/models/text:predict", body).json().values()
    assert answer == [b64("飞桨"), b64("plain")]


def test_b64_works_at_any_depth_and_must_be_base64_of_text(server):
    def predict(item):
        body = {"signature_name": "BYTES", "instances": [[item]]}
        return server.post("/v1/models/echo:predict", body)

    assert predict(b64("a")).json() == {"predictions": [["a"]]}
    for item, cause in (
        ({"b64": "?"}, "base64"),
        ({"b64": "/w=="}, "UTF-8"),
        ({"b64": 1}, "string"),
    ):
        assert (predict(item).status_code, cause in predict(item).text) == (400, True)


def test_metadata_has_a_signature_for_each_function(server):
    metadata = server.get("/v1/models/m/versions/1/metadata").json()
    assert metadata["model_spec"] == {"name": "m", "signature_name": "", "version": "1"}
    signatures = metadata["metadata"]["signature_def"]["signature_def"]
    assert list(signatures) == ["serving_default", "forward"]
    shape = {"dim": [{"size": "-1", "name": ""}] * 2, "unknown_rank": False}
    x = {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "x"}
    assert signatures["serving_default"]["inputs"] == {"x": x}
    every = server.get("/v1/models/echo/metadata").json()["metadata"]["signature_def"]
    dtypes = {each["outputs"]["y"]["dtype"] for each in every["signature_def"].values()}
    assert {"DT_HALF", "DT_BFLOAT16", "DT_DOUBLE", "DT_STRING", "DT_BOOL", "DT_UINT64"} < dtypes


def test_the_status_has_the_state_of_each_version(server):
    found = server.get("/v1/models/m").json()["model_version_status"]
    states = [(each["version"], each["state"], each["status"]["error_code"]) for each in found]
    assert states == [("2", "AVAILABLE", "OK"), ("1", "AVAILABLE", "OK"), ("3", "END", "UNKNOWN")]
    assert "damaged" in found[2]["status"]["error_message"]
    assert server.get("/v1/models/m/versions/1").json()["model_version_status"] == found[1:2]


@pytest.mark.parametrize("model", ["top", "short"])
def test_predictions_has_an_entry_for_each_instance_or_the_call_is_refused(server, model):
    path = f"/v1/models/{model}:predict"
    assert server.post(path, {"instances": [1, 2]}).json() == {"predictions": [1, 2]}
    reply = server.post(path, {"instances": [1, 2, 3]})
    assert (reply.status_code, "among 3 instances" in reply.text) == (400, True)
    assert server.post(path, {"inputs": [1, 2, 3]}).json() == {"outputs": [1, 2]}


def test_a_raw_body_takes_its_other_parameters_from_the_query(server):
    path = route("values.reverse")
    for options in ({"content": b"abc"}, {"files": {"data": b"abc"}}):
        reply = server.post(f"{path}?keep=2&tag=%E9%A3%9E+1", **options)
        assert base64.b64decode(result(reply)) == "飞 1cb".encode()
    raw = {"Inference-Header-Content-Length": "0"}
    reply = server.post("/v2/models/values.reverse/infer?keep=1", content=b"abc", headers=raw)
    assert reply.content.endswith(b"\1\0\0\0c")
    reply = server.post("/v2/models/scaled/infer?by=3", content=b"\1\2", headers=raw)
    assert np.frombuffer(reply.content[-2:], "uint8").tolist() == [3, 6]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("kep=2", "unknown key 'kep'"),
        ("keep=two", "whole number"),
        ("keep=1&keep=2", "2 values"),
        ("data=abc", "both"),
        ("tag=%ff", "UTF-8"),
        ("seed=x", "'seed'"),
    ],
)
def test_a_wrong_query_is_refused(server, query, message):
    reply = server.post(f"{route('values.reverse')}?{query}", content=b"abc")
    assert (reply.status_code, message in reply.json()["error"]) == (400, True)
