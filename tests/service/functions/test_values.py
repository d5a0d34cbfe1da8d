"""Each kind of value, on each route."""

import base64
import gzip
import json

import numpy as np
import pytest
import tritonclient.http as triton
from openapi_spec_validator import validate

from tests.service.functions.folders import post, result, route

BINARY = bytes(range(256))


def b64(data):
    return base64.b64encode(data).decode()


def test_a_reply_has_the_form_of_a_saved_functions(server):
    assert post(server, "values.add", a=2).json() == {
        "model": "values",
        "version": "1",
        "function": "add",
        "outputs": {"result": 2.5},
    }


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("add", {"a": 2.0, "b": 1}, 3.0),
        ("add", {"a": 1, "b": "-Infinity"}, "-Infinity"),
        ("shout", {"text": "é", "times": 2}, "ÉÉ"),
        ("shout", "bare", "BARE"),
        ("reverse", {"data": b64(BINARY)}, b64(BINARY[::-1])),
        ("reverse", {"data": base64.urlsafe_b64encode(BINARY).decode()[:-2]}, b64(BINARY[::-1])),
        ("reverse", {"data": "data:image/png;base64,YWI="}, b64(b"ba")),
        ("sizes", {"files": [{"b64": "YWI="}, ""]}, [2, 0]),
        ("double", {"x": [[0.7, "NaN"]]}, [[1.4, "NaN"]]),
        ("dtype", {"x": [1, 2]}, "int64"),
        ("dtype", {"x": [1, 2.5, "NaN"]}, "float64"),
        ("total", list(range(50_000)), sum(range(50_000))),
        ("odd-values", {}, {"mood": "glad", "left": [1.4, "NaN", ["-Infinity"]], "3": 2**70}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_json_values_reach_the_function_as_its_hints_say(server, name, inputs, expected):
    assert result(server.post(route(f"values.{name}"), {"inputs": inputs})) == expected


def test_a_body_of_many_small_objects_is_decoded_apart(server):
    replies = [{"title": str(n), "data": "", "weights": None, "replies": []} for n in range(5000)]
    answer = result(post(server, "values.answer", note={"title": "", "replies": replies}))
    assert answer["replies"][0]["replies"] == replies


def test_models_hold_bytes_and_arrays_at_any_depth(server):
    inner = {"title": "b", "data": b64(b"\xff"), "weights": None, "replies": []}
    note = {"title": "a", "data": b64(BINARY), "weights": [0.1], "replies": [inner]}
    answer = result(post(server, "values.answer", note=note))
    assert (answer["title"], answer["data"]) == ("256 bytes", b64(BINARY[::-1]))
    assert answer["replies"] == [note]


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("add", {}, "is missing input 'a'. It takes (a: int, b: float = ...)"),
        ("add", {"a": 1, "c": 1}, "no input 'c'"),
        ("add", {"a": 1.5}, "input 'a' is 1.5"),
        ("add", {"a": "1"}, "expected a whole number"),
        ("add", {"a": True}, "expected a whole number"),
        ("shout", {"text": "a", "times": 4}, "less than or equal to 3"),
        ("reverse", {"data": "not base64!"}, "base64"),
        ("reverse", {"data": "", "keep": -1}, "input 'keep' is -1"),
        ("sizes", {"files": ["", "?"]}, "'files[1]'"),
        ("double", {"x": [[1], [1, 2]]}, "ragged"),
        ("double", {"x": [1e60]}, "float32"),
        ("double", {"x": None}, "None"),
        ("total", {"numbers": [*range(9000), 0.5]}, "'numbers[9000]' is 0.5"),
        ("answer", {"note": {"title": "", "replies": [{}]}}, "'note.replies[0].title' is missing"),
        ("fail", {"how": "refuse"}, "that is no good."),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_a_400_that_says_where(server, name, inputs, message):
    reply = post(server, f"values.{name}", **inputs)
    assert reply.status_code == 400
    assert message in reply.json()["error"]


@pytest.mark.parametrize("how", ["raise", "exit", "device", "result", None])
def test_any_other_failure_is_a_500_that_only_the_log_explains(server, how):
    before = len(server.log)
    reply = post(server, "values.fail", how=how) if how else post(server, "values.exit_later")
    assert reply.status_code == 500
    assert reply.headers["x-request-id"] in reply.text
    assert "secret" not in reply.text
    assert all(word in server.log[before:] for word in ("secret", reply.headers["x-request-id"]))
    assert post(server, "values.fail", how="refuse").status_code == 400
    assert result(post(server, "values.shout", text="a")) == "A"


@pytest.mark.parametrize("data", [BINARY, b"{\xff" + BINARY * 9000], ids=["small", "large"])
def test_bytes_arrive_as_base64_a_form_or_the_raw_body(server, data):
    path = route("values.reverse")
    replies = [
        post(server, "values.reverse", data=b64(data)),
        server.post(path, files={"data": ("page.png", data)}),
        server.post(path, content=data),
        server.post(path, content=data, headers={"content-type": "image/png"}),
        server.post(path, content=gzip.compress(data), headers={"content-encoding": "gzip"}),
    ]
    assert all(result(reply) == b64(data[::-1]) for reply in replies)


def test_a_form_carries_other_parameters_and_several_files(server):
    fields = {"keep": "2", "tag": "12"}
    reply = server.post(route("values.reverse"), files={"data": b"abc"}, data=fields)
    assert result(reply) == b64(b"12cb")
    reply = server.post(route("values.sizes"), files=[("files", b"a"), ("files", b"abc")])
    assert result(reply) == [1, 3]


def test_the_content_type_tells_raw_json_from_a_call(server):
    path, body = route("values.reverse"), b'{"inputs": "YWI="}'
    as_curl = {"content-type": "application/x-www-form-urlencoded"}
    assert result(server.post(path, content=body, headers=as_curl)) == b64(b"ba")
    as_bytes = {"content-type": "application/octet-stream"}
    assert result(server.post(path, content=body, headers=as_bytes)) == b64(body[::-1])


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("", b"--x--"),
        ("; boundary=x", b"nonsense"),
        ("; boundary=x", b'--x\r\nContent-Disposition: form-data; name="data"\r\n\r\ncut'),
        ("; boundary=x", b'--x\r\nContent-Disposition: form-data; name="other"\r\n\r\n\r\n--x--'),
    ],
)
def test_a_broken_form_is_a_400(server, kind, body):
    headers = {"content-type": f"multipart/form-data{kind}"}
    assert server.post(route("values.reverse"), content=body, headers=headers).status_code == 400


def test_predict_stacks_instances_only_into_lists(server):
    def predict(name, **body):
        return server.post("/v1/models/values:predict", {"signature_name": name, **body})

    assert predict("add", inputs={"a": 1}).json() == {"outputs": 1.5}
    assert predict("double", instances=[[1], [2]]).json() == {"predictions": [[2], [4]]}
    assert predict("sizes", instances=[{"b64": "YWI="}]).json() == {"predictions": [2]}
    assert "'inputs'" in predict("add", instances=[1]).json()["error"]


def test_tritons_client_calls_with_tensors(server):
    def infer(name, **arrays):
        inputs = []
        for key, array in arrays.items():
            datatype = triton.np_to_triton_dtype(array.dtype)
            inputs.append(triton.InferInput(key, array.shape, datatype).set_data_from_numpy(array))
        return client.infer(f"values.{name}", inputs).as_numpy("result").tolist()

    def strings(*items):
        return np.array(items, object)

    with triton.InferenceServerClient(server.address) as client:
        described = client.get_model_metadata("values.reverse")["inputs"][0]
        assert described == {"name": "data", "datatype": "BYTES", "shape": [1]}
        assert infer("reverse", data=strings(BINARY)) == [BINARY[::-1]]
        assert infer("sizes", files=strings(b"a", b"")) == [1, 0]
        assert infer("add", a=np.int32([1]), b=strings("2")) == [3]
        assert infer("double", x=np.float32([[1, 2]])) == [[2, 4]]
        (text,) = infer("answer", note=strings('{"title": "", "data": "YWI="}'))
        assert json.loads(text)["title"] == "2 bytes"


def test_v2_takes_json_and_a_raw_body(server):
    path = "/v2/models/values.reverse/infer"
    tensor = {"name": "data", "datatype": "BYTES", "shape": [1], "data": ["ab"]}
    assert server.post(path, {"inputs": [tensor]}).json()["outputs"][0]["data"] == ["ba"]
    for wrong in ({"data": ["é"]}, {"data": ["a", "b"], "shape": [2]}, {"datatype": "FP32"}):
        assert server.post(path, {"inputs": [tensor | wrong]}).status_code == 400
    raw = server.post(path, content=BINARY, headers={"inference-header-content-length": "0"})
    assert raw.content.endswith(BINARY[::-1])


def test_docs_show_the_hints_and_examples_that_work(server):
    document = server.get("/openapi.json").json()
    validate(document)
    assert document["paths"][route("values.add")]["post"]["description"] == "Adds two numbers."
    content = document["paths"][route("values.reverse")]["post"]["requestBody"]["content"]
    assert content["multipart/form-data"]["schema"]["properties"]["data"]["format"] == "binary"
    names = server.get("/v1/models/values").json()["functions"].keys()
    assert "unmarked" not in names
    for name in names - {"fail", "exit_later"}:
        path = route(f"values.{name}")
        assert server.post(path, server.get(f"{path}/example").json()).status_code == 200
    assert "numbers: list[int]" in server.log
