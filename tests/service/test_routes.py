"""The routes that describe models, and the forms of a call."""

import re
import subprocess
from urllib.parse import quote

import numpy as np
import openapi_spec_validator
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from jsonschema import validate

from tests.layers import LAYERS, assert_matches, cases


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server


def test_a_model_is_described_with_its_functions_and_attributes(server):
    assert "multi_combined" in server.get("/v1/models").json()["models"]
    model = server.get("/v1/models/multi_combined/versions/1").json()
    assert (model["name"], model["ready"], model["state"]) == ("multi_combined", True, "ready")
    assert (model["versions"], model["devices"]) == (["1"], ["cpu"])
    assert list(model["functions"]) == ["forward", "infer"]
    infer = model["functions"]["infer"]
    assert infer["inputs"] == [{"name": "x", "dtype": "float32", "shape": [-1, 8]}]
    assert infer["pools"][0]["provider"] == "CPUExecutionProvider"
    assert model["attributes"]["framework"] == "paddle 飞桨"


@pytest.mark.parametrize("name", ["threshold", "WithAttributes.threshold"])
def test_an_attribute_has_a_type(server, name):
    attribute = server.get(f"/v1/models/multi_combined/attributes/{name}").json()
    assert attribute == {"name": "threshold", "type": "float", "value": 0.625}


def test_metadata_says_whether_a_function_batches_and_why_not(server):
    def batching(model):
        return server.get(f"/v1/models/{model}").json()["functions"]["forward"]["batching"]

    assert batching("multi_combined")["enabled"]
    assert not batching("mixes_rows")["enabled"]
    assert "mean" in batching("mixes_rows")["reason"].lower()


@pytest.mark.parametrize(
    ("path", "existing"),
    [
        ("/v1/models/nope", "adder"),
        ("/v1/models/adder/versions/7", "1"),
        ("/v1/models/multi_combined/attributes/nope", "threshold"),
        ("/v2/models/multi_combined.nope", "infer"),
        ("/v2/models/multi_combined.nope/ready", "infer"),
        ("/v2/models/two_tower", "two_tower.encode_doc"),
        ("/nothing", "/docs"),
    ],
)
def test_an_unknown_name_gets_the_names_that_exist(server, path, existing):
    reply = server.get(path)
    assert (reply.status_code, existing in reply.json()["error"]) == (404, True)


def test_a_layer_without_forward_is_ready_but_has_no_bare_inference(server):
    assert server.get("/v2/models/two_tower/ready").json() == {"name": "two_tower", "ready": True}
    reply = server.post("/v2/models/two_tower/infer", {"inputs": []})
    assert (reply.status_code, "encode_query" in reply.text) == (404, True)


def test_a_wrong_method_is_a_405_with_an_error(server):
    for reply in (server.get("/v2/models/adder/infer"), server.post("/v1/models")):
        assert (reply.status_code, "error" in reply.json()) == (405, True)


def test_every_form_of_a_call_gives_the_same_answer(server):
    *_, (_, (x, y), outputs) = cases(LAYERS / "paddle3/multi_output")
    pairs = list(zip(x.tolist(), y.tolist(), strict=True))
    for body in (
        {"inputs": {"y": y.tolist(), "x": x.tolist()}},
        {"instances": [{"x": a, "y": b} for a, b in pairs]},
        {"instances": pairs},
    ):
        reply = server.post("/v1/models/multi_output/versions/1/functions/forward", body).json()
        assert [reply[key] for key in ("model", "version", "function")] == [
            "multi_output",
            "1",
            "forward",
        ]
        got = zip(reply["outputs"].values(), outputs, strict=True)
        assert_matches([np.array(value, want.dtype) for value, want in got], outputs)


def test_outputs_can_be_chosen_and_ordered(server):
    body = {"inputs": [[1]], "outputs": ["same", "values"]}
    reply = server.post("/v1/models/lookup/functions/forward", body).json()
    assert list(reply["outputs"].items()) == [("same", [[1]]), ("values", [[10]])]


@pytest.mark.parametrize(
    ("model", "body", "answer"),
    [
        ("adder", {"instances": [[1, 2]]}, {"predictions": [[2, 3]]}),
        ("adder", {"inputs": [[1]], "signature_name": "serving_default"}, {"outputs": [[2]]}),
        ("echo", {"inputs": {"x": [[7]]}, "signature_name": "INT8"}, {"outputs": [[7]]}),
        ("lookup", {"inputs": [[1]]}, {"outputs": {"values": [[10]], "same": [[1]]}}),
        (
            "lookup",
            {"instances": [[1], [2]]},
            {"predictions": [{"values": [10], "same": [1]}, {"values": [20], "same": [2]}]},
        ),
    ],
)
def test_predict_answers_as_tf_serving_does(server, model, body, answer):
    assert server.post(f"/v1/models/{model}:predict", body).json() == answer


def test_a_misspelt_key_never_runs_another_function(server):
    reply = server.post("/v1/models/multi_combined:predict", {"signature": "infer", "inputs": []})
    assert (reply.status_code, "'signature_name'" in reply.text) == (400, True)


def test_a_name_may_have_spaces_dots_and_chinese(server):
    name = "my 模型.v2"
    reply = server.post(f"/v1/models/{quote(name)}/functions/forward", {"inputs": [[1]]}).json()
    assert (reply["model"], reply["outputs"]) == (name, {"y": [[3]]})
    with triton.InferenceServerClient(server.address) as client:
        assert client.get_model_metadata(f"{name}.forward")["name"] == f"{name}.forward"


def test_triton_reads_config_and_statistics_of_each_function(server):
    name = "multi_combined.infer"
    with triton.InferenceServerClient(server.address) as client:
        assert client.is_server_ready()
        assert "statistics" in client.get_server_metadata()["extensions"]
        config = client.get_model_config(name)
        assert (config["name"], config["input"][0]["dims"]) == (name, [8])
        assert config["max_batch_size"] > 1
        assert config["parameters"]["threshold"] == {"string_value": "0.625"}
        assert client.get_model_config("mixes_rows")["max_batch_size"] == 0
        (before,) = client.get_inference_statistics(name)["model_stats"]
        x = triton.InferInput("x", [3, 8], "FP32").set_data_from_numpy(np.ones((3, 8), "f4"))
        assert client.infer(name, [x], request_id="a").get_response()["id"] == "a"
        (after,) = client.get_inference_statistics(name)["model_stats"]
        assert name in [each["name"] for each in client.get_inference_statistics()["model_stats"]]
        assert name in [each["name"] for each in client.get_model_repository_index()]
    assert after["inference_count"] - before["inference_count"] == 3
    assert after["execution_count"] - before["execution_count"] == 1
    assert (
        after["inference_stats"]["queue"]["count"] == after["inference_stats"]["success"]["count"]
    )


def test_metrics_count_calls_by_outcome_and_never_by_a_callers_name(server):
    labels = {"model": "my 模型.v2", "version": "1", "function": "forward", "device": "cpu"}
    counted = [
        ("jitserve_calls_total", {"outcome": "ok"}),
        ("jitserve_calls_total", {"outcome": "invalid"}),
        ("jitserve_queue_seconds_count", {}),
        ("jitserve_compute_seconds_count", {}),
        ("jitserve_batch_size_sum", {}),
    ]
    before = [server.metric(name, **labels, **more) for name, more in counted]
    path = f"/v1/models/{quote(labels['model'])}/functions"
    server.post(f"{path}/forward", {"inputs": [[1], [2]]})
    server.post(f"{path}/forward", {"inputs": "one"})
    server.post(f"{path}/invented", {"inputs": [[1]]})
    server.post("/v2/models/invented/infer", {})
    after = [server.metric(name, **labels, **more) for name, more in counted]
    assert np.subtract(after, before).tolist() == [1, 1, 1, 1, 2]
    assert server.metric("jitserve_load_seconds", **labels) > 0
    assert "invented" not in server.get("/metrics").text


def test_a_request_id_is_taken_if_it_is_safe_and_made_if_not(server):
    for send in (
        lambda headers: server.get("/health", headers=headers),
        lambda headers: server.post("/v1/models/adder:predict", {}, headers=headers),
    ):
        assert send({"X-Request-Id": "job-7"}).headers["x-request-id"] == "job-7"
        made = {send({"X-Request-Id": "<a b>"}).headers["x-request-id"] for _ in range(2)}
        assert len(made) == 2 and all(re.fullmatch(r"[\w-]+", each) for each in made)


def test_the_docs_page_loads_nothing_from_elsewhere(server):
    assert server.get("/").json()["status"] == "alive"  # KServe's V1 liveness check.
    page = server.get("/docs").text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert server.get("/docs/", follow_redirects=True).url.path == "/docs"
    assert "://" not in page and len(links) == 3
    assert [server.get(f"/{link}").status_code for link in links] == [200] * 3


def test_the_printed_curl_line_works_when_pasted(server):
    line = re.search(r"^curl .*", server.log, re.MULTILINE)[0]
    assert b'"outputs"' in subprocess.run(line, shell=True, capture_output=True).stdout


@pytest.mark.slow
def test_replies_to_any_documented_request_are_as_documented(server):
    document = server.get("/openapi.json").json()
    openapi_spec_validator.validate(document)

    def schema(content):
        return {**content["content"]["application/json"]["schema"], **components}

    components = {"components": document["components"]}
    names = st.sampled_from(["adder", "lookup", "multi_combined", "forward", "threshold", "%00"])
    operations = [
        (method, path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        if "/counter/" not in path and not path.endswith(("/metrics", "/example"))
    ]

    @settings(max_examples=60)
    @given(st.data())
    def check(data):
        method, path, operation = data.draw(st.sampled_from(operations))
        path = re.sub(r"\{\w+\}", lambda _: data.draw(names), path)
        body = None
        if "requestBody" in operation:
            wanted = operation["requestBody"]["content"]["application/json"]["schema"]
            body = data.draw(from_schema(wanted))
        reply = server.http.request(method, path, json=body)
        assert reply.status_code in (200, 400, 403, 404), reply.text
        responses = operation["responses"]
        validate(reply.json(), schema(responses.get(str(reply.status_code), responses["default"])))

    check()
