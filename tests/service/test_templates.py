"""A V2 request gets the same answer whether or not its template is known."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import parse_headers
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitserve.transports.http.codecs import templates
from jitserve.transports.http.codecs.v2 import decode_inference
from jitserve.transports.http.inference_routes import route_of
from jitserve.transports.http.template_exchange import TemplateExchange
from jitserve.wire import compiled
from jitserve.wire.datatypes import DATATYPES
from jitserve_engines.errors import InputError
from tests.service.test_codecs import NUMERIC, ODD, envelope, outcome
from tests.service.test_http_parser import post
from tests.serving import PATIENCE

pytestmark = pytest.mark.skipif(not compiled.IS_BUILT, reason="templates need the C modules")

INPUTS = '"inputs":[{"name":"x","shape":[1,2],"datatype":"FP32","data":[1,2]}]'
BLOB = '"inputs":[{"name":"x","shape":[1,2],"datatype":"FP32","parameters":{"binary_data_size":8}}]'
LENGTH = "Inference-Header-Content-Length"


def after(first, dtype="float32", json_length=None, **options):
    """Returns what recalls a body, once `first` has been decoded."""
    given = envelope(first, dtype, json_length, **options)
    signature = given.signatures["forward"]
    templates.remember(signature, first, json_length, decode_inference(given))
    return lambda body, length=None: templates.recall(signature, body, length)


def described(inputs):
    return [(array.dtype, array.shape, repr(array.tolist())) for array in inputs.values()]


@given(st.data(), st.sampled_from(["float16", "float32", "uint8", "int32", "int64"]))
def test_lists_are_read_as_the_full_codec_reads_them(data, dtype):
    def body(values):
        tensor = {"name": "x", "shape": [1, 2], "datatype": DATATYPES[np.dtype(dtype)]}
        return json.dumps({"inputs": [{**tensor, "data": values}]}).encode()

    recall = after(body([1, 2]), dtype)
    np.testing.assert_array_equal(
        recall(body([3, 4]))[1]["x"], np.array([[3, 4]], dtype), strict=True
    )
    other = body(data.draw(st.lists(ODD | st.integers(), min_size=1, max_size=3) | ODD))
    if known := recall(other):
        assert described(known[1]) == outcome(decode_inference, other, dtype)


@pytest.mark.parametrize("dtype", [each for each in NUMERIC if each.kind != "b"], ids=str)
def test_bytes_go_to_the_inputs_in_the_order_of_the_request(dtype):
    def tensor(name, *shape):
        size = {"binary_data_size": int(np.prod(shape)) * dtype.itemsize}
        return {"name": name, "shape": shape, "datatype": DATATYPES[dtype], "parameters": size}

    text = json.dumps({"inputs": [tensor("z", 2, 1), tensor("y", 0), tensor("x", 3)]}).encode()
    options = {"json_length": len(text), "names": "xyz"}
    recall = after(text + bytes(5 * dtype.itemsize), dtype, **options)
    body = text + np.arange(5, dtype=dtype).tobytes()
    inputs = recall(body, len(text))[1]
    assert (inputs["z"].tolist(), inputs["x"].tolist()) == ([[0], [1]], [2, 3, 4])
    assert described(inputs) == outcome(decode_inference, body, dtype, **options)
    wrong = [(body[:-1], len(text)), (body + b"0", len(text)), (text, None), (text, len(text) + 1)]
    assert not any(recall(*each) for each in wrong)


def test_a_request_with_both_lists_and_bytes_has_no_template():
    listed = {"name": "y", "shape": [2], "datatype": "FP32", "data": [1, 2]}
    text = json.dumps({"inputs": [*json.loads(f"{{{BLOB}}}")["inputs"], listed]}).encode()
    recall = after(text + bytes(8), json_length=len(text), names="xy")
    assert [recall(text + bytes(size), len(text)) for size in (8, 16)] == [None, None]


@pytest.mark.parametrize("inputs", [INPUTS, BLOB])
@pytest.mark.parametrize(
    "form",
    [
        '{"id":"ID",INPUTS}',
        '{"id": "ID", INPUTS}',
        '{INPUTS,"id":"ID"}',
        '{"parameters":{"id":"ID"},INPUTS}',
        '{"parameters":{"id":"ID"},"id":"a",INPUTS}',
        '{"id":"ID","id":"a",INPUTS}',
    ],
)
def test_each_request_has_its_own_id(shared_server, form, inputs):
    for name in ["a", "b", "", "r-2", "data", "\\n", "é", 'x","id":"y', "a"]:
        text = form.replace("INPUTS", inputs).replace("ID", name).encode()
        tail, headers = (bytes(8), {LENGTH: str(len(text))}) if inputs == BLOB else (b"", {})
        reply = shared_server.post("/v2/models/adder/infer", content=text + tail, headers=headers)
        assert reply.status_code == 200
        assert reply.json().get("id") == json.loads(text).get("id")


@pytest.mark.parametrize("odd", ['{"id":"\1",INPUTS}', '{"id":"a",INPUTS}\0', '{"id":"a,INPUTS}'])
def test_no_broken_body_gets_through(odd):
    recall = after(f'{{"id":"a",{INPUTS}}}'.encode())
    assert recall(f'{{"id":"b",{INPUTS}}}'.encode())[2] == "b"
    broken = odd.replace("INPUTS", INPUTS).encode()
    assert recall(broken) is None
    with pytest.raises(InputError, match="JSON"):
        decode_inference(envelope(broken, "float32"))


@pytest.mark.parametrize(
    ("model", "datatype", "data", "rest", "status"),
    [
        ("echo.FP16", "FP16", [0.5, 2], {}, 200),
        ("echo.UINT8", "UINT8", [0, 255], {"id": "a"}, 200),
        ("echo.FP64", "FP64", [0.1] * 300, {"id": "a"}, 200),
        ("echo.FP32", "FP32", [1, 2], {"id": "a", "parameters": {"binary_data_output": True}}, 200),
        ("lookup", "INT64", [1, 7], {"outputs": [{"name": "same"}, {"name": "values"}]}, 200),
        ("lookup", "INT64", [1, 8], {}, 400),
        ("adder", "FP32", [1, 2], {"parameters": {"timeout": 1}}, 504),
    ],
)
def test_a_later_reply_is_like_the_first(shared_server, model, datatype, data, rest, status):
    name = "ids" if model == "lookup" else "x"
    tensor = {"name": name, "shape": [len(data), 1], "datatype": datatype, "data": data}
    body = json.dumps({**rest, "inputs": [tensor]}, indent=3)  # So that no other test has sent it.
    replies = [shared_server.post(f"/v2/models/{model}/infer", content=body) for _ in range(4)]
    assert [reply.status_code for reply in replies] == [status] * 4
    for reply in replies:
        del reply.headers["date"], reply.headers["x-request-id"]
    if status != 504:  # Its text says what the call was doing.
        assert len({(reply.content, str(reply.headers)) for reply in replies}) == 1


def test_the_replies_of_a_batch_reach_their_own_callers_in_order(shared_server):
    def request(number):
        inputs = INPUTS.replace('"data":[1,', f'"data":[{number},')
        return post(f'{{"id":"{number}",{inputs}}}'.encode(), url=b"/v2/models/adder/infer")

    def converse(first):
        address = "127.0.0.1", shared_server.port
        with socket.create_connection(address, PATIENCE) as link, link.makefile("rb") as file:
            for start in range(first, first + 60, 3):
                for number in range(start, start + 3):  # Some are read alone, and some together.
                    link.sendall(request(number))
                for number in range(start, start + 3):
                    assert file.readline().startswith(b"HTTP/1.1 200")
                    reply = json.loads(file.read(int(parse_headers(file)["content-length"])))
                    assert reply["id"] == str(number)
                    assert reply["outputs"][0]["data"] == [number + 1, 3]

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(converse, range(0, 1600, 100)))


@pytest.mark.parametrize(("dtype", "fails"), [("float32", False), ("complex64", True)])
def test_a_short_reply_that_cannot_be_written_fails_its_own_call(dtype, fails):
    body, dispatcher, respond = f"{{{INPUTS}}}".encode(), Mock(), Mock()
    given = envelope(body, "float32")
    templates.remember(
        signature := given.signatures["forward"], body, None, decode_inference(given)
    )

    def admit(request, _):
        request.version = SimpleNamespace(name="1", dormancy=None, header=())
        request.function = SimpleNamespace(signature=signature)

    dispatcher.admit = admit
    TemplateExchange(dispatcher, None, route_of(b"/v2/models/m/infer"), {}, respond).start(body)
    request, _ = dispatcher.submit.call_args.args
    request.outputs = [np.zeros(2, dtype)]
    request.reply(request)
    ends = dispatcher.fail.call_count, dispatcher.finish.call_count, respond.call_count
    assert ends == ((1, 0, 0) if fails else (0, 1, 1))
