"""Every ordinary spelling of a request works, and a bad one is told what is wrong."""

import asyncio
import gzip
import json
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio

from jitserve.wire.datatypes import DTYPES

ADD = "/v1/models/adder/functions/forward"
BODY = '{"inputs": [[1, 2.5]]}'
LARGE = np.arange(60_000, dtype="float32").reshape(3, -1) / 4


@pytest.fixture(scope="module")
def server(shared_server):
    return shared_server


def v2(datatype, data, shape=(1, 2), **more):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "data": data, **more}]}


@pytest.mark.parametrize("array", [LARGE[:1, :2], LARGE], ids=["small", "large"])
@pytest.mark.parametrize(
    ("encode", "headers"),
    [
        (str.encode, {}),
        (str.encode, {"Content-Type": "application/x-www-form-urlencoded"}),
        (str.encode, {"Expect": "100-continue"}),
        (lambda text: text.encode("utf-8-sig"), {}),
        (lambda text: f"{text}\r\n".encode("utf-16"), {}),
        (lambda text: text.encode("utf-16-be"), {}),
        (lambda text: gzip.compress(text.encode()), {"Content-Encoding": "gzip"}),
        (lambda text: zlib.compress(text.encode()), {"Content-Encoding": "deflate"}),
        (lambda text: zlib.compress(text.encode())[2:-4], {"Content-Encoding": "Deflate"}),
        (lambda text: iter([text[:5].encode(), text[5:9].encode(), text[9:].encode()]), {}),
    ],
)
def test_ordinary_spellings_work(server, array, encode, headers):
    content = encode(json.dumps({"inputs": array.tolist()}))
    reply = server.post(ADD, content=content, headers=headers)
    assert reply.json()["outputs"]["y"] == (array + 1).tolist()


def extremes(dtype):
    if dtype.kind == "O":
        return np.array([[b"", "飞桨".encode(), b"a\0b"]], object)
    if dtype.kind in "iu":
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max - 1, 1]], dtype)
    return np.array([[0.1, -np.inf, np.nan, 0]]).astype(dtype)


@pytest.mark.parametrize("datatype", DTYPES)
def test_both_triton_clients_round_trip_every_datatype(server, datatype):
    array = extremes(DTYPES[datatype])
    name = f"echo.{datatype}"

    def inputs(module, binary=True):
        tensor = module.InferInput("x", list(array.shape), datatype)
        return [tensor.set_data_from_numpy(array, binary)]

    async def call_async():
        async with triton_aio.InferenceServerClient(server.address) as client:
            return await client.infer(name, inputs(triton_aio))

    with triton.InferenceServerClient(server.address) as client:
        results = [
            client.infer(name, inputs(triton)),
            client.infer(name, inputs(triton), request_compression_algorithm="gzip"),
            client.infer(name, inputs(triton, binary=datatype == "BF16")),
            asyncio.run(call_async()),
        ]
    for result in results:
        echoed = result.as_numpy("y")
        assert (echoed.dtype, repr(echoed.tolist())) == (array.dtype, repr(array.tolist()))


def test_non_finite_numbers_come_back_as_strings(server):
    reply = server.post(ADD, content='{"inputs": [[NaN, "Infinity", -Infinity, 0.4]]}')
    assert '[["NaN","Infinity","-Infinity",1.4]]' in reply.text


def test_one_raw_tensor_needs_no_json(server):
    headers = {"Inference-Header-Content-Length": "0"}
    reply = server.post("/v2/models/echo.UINT8/infer", content=b"\1\2\3", headers=headers)
    length = int(reply.headers["Inference-Header-Content-Length"])
    assert json.loads(reply.content[:length])["outputs"][0]["shape"] == [1, 3]
    assert reply.content[length:] == b"\1\2\3"


def test_an_empty_batch_gives_empty_outputs(server):
    reply = server.post("/v2/models/multi_combined/infer", v2("FP32", [], [0, 8])).json()
    assert (reply["outputs"][0]["shape"], reply["outputs"][0]["data"]) == ([0, 4], [])


@pytest.mark.parametrize(
    ("function", "body", "message"),
    [
        ("echo/INT32", '{"inputs": [[1, 1.7]]}', "'x' has 1.7 at [0, 1]"),
        ("echo/INT32", '{"inputs": [[1099511627776]]}', "1099511627776 at [0, 0]"),
        ("echo/INT64", '{"inputs": [[9007199254740993.0]]}', "without a point"),
        ("echo/INT64", '{"inputs": [[-9223372036854775809]]}', "at [0, 0]"),
        ("echo/UINT8", '{"inputs": [[-1]]}', "from 0 to 255"),
        ("echo/FP32", '{"inputs": [[1e60]]}', "range of float32"),
        ("echo/FP16", '{"inputs": [[70000]]}', "range of float16"),
        ("echo/FP64", '{"inputs": [[1e999]]}', "1e999"),
        ("echo/FP32", '{"inputs": [[1, true]]}', "at [0, 1]"),
        ("echo/FP32", '{"inputs": [["1.5"]]}', "'1.5' at [0, 0]"),
        ("echo/FP32", '{"inputs": [[1, null]]}', "null at [0, 1]"),
        ("echo/BYTES", '{"inputs": [[1]]}', "expected a string"),
        ("echo/BYTES", '{"inputs": [["\\ud800"]]}', "'x'"),
        ("adder/forward", '{"inputs": [[1, 2], [3]]}', "ragged: it has a list of 1 at [1]"),
        ("adder/forward", '{"inputs": [1, 2]}', "shape [2], expected [-1, -1]"),
        ("adder/forward", '{"inputs": {"x": [[1]], "x": [[2]]}}', "'x' stands twice"),
        ("adder/forward", '{"inputs": {"z": [[1]]}}', "no input 'z'"),
        ("adder/forward", '{"inputs": [[1]], "instances": [[1]]}', "both"),
        ("adder/forward", '{"inputs": [[1]], "output": ["y"]}', "unknown key 'output'"),
        ("adder/forward", '{"inputs": [[1]], "outputs": ["z"]}', "no output 'z'"),
        ("adder/forward", '{"instances": []}', "list of samples"),
        ("adder/forward", '{"inputs": ' + "[" * 100 + "]" * 100 + "}", "nested more than"),
        ("adder/forward", "[" * 1000 + "]" * 1000, "expected a JSON object"),
        (
            "adder/forward",
            '{"inputs": [' + '{"a":' * 1000 + "1" + "}" * 1000 + "]}",
            "nested more than" if sys.version_info < (3, 12) else "input 'x' has",  # It parses.
        ),
        ("echo/INT64", '{"inputs": [[4503599627370497.5]]}', "without a point"),
        ("adder/forward", "[" * 100_000, "nested more than"),
        ("adder/forward", '{"inputs": [[1,]]}', "line 1 column"),
        ("adder/forward", "", "empty"),
        ("multi_output/forward", '{"inputs": {"x": [[1]]}}', "'y' is missing"),
        ("multi_output/forward", '{"inputs": [[1]]}', "for each name"),
        ("scalars/forward", '{"instances": [[[1], 2]]}', "'inputs'"),
        ("two_tower/encode_doc", '{"inputs": [[1, 50]]}', "'ids'"),
        ("two_tower/encode_doc", '{"inputs": [[-1]]}', "'ids'"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_input_gets_a_400_that_says_where(server, function, body, message):
    reply = server.post("/v1/models/{}/functions/{}".format(*function.split("/")), content=body)
    assert reply.status_code == 400
    assert message in reply.json()["error"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (v2("FP64", [1, 2]), "datatype 'FP64', expected 'FP32'"),
        (v2("FP32", [1, 2, 3]), "3 elements, but its shape [1, 2] needs 2"),
        (v2("FP32", [1], [10**9, 10**9]), "1 elements"),
        (v2("FP32", [1, 2], [-1, 2]), "list of sizes"),
        (v2("FP32", [[1, 2, 3], [4, 5, 6]], [3, 2]), "nested as [2, 3]"),
        (v2("FP32", None, parameters={"binary_data_size": 8}), "Inference-Header-Content-Length"),
        ({"inputs": v2("FP32", [1, 2])["inputs"] * 2}, "given twice"),
        ({**v2("FP32", [1, 2]), "parameters": {"timeout": "soon"}}, "microseconds"),
        ({**v2("FP32", [1, 2]), "outputs": ["y"]}, "objects with a 'name'"),
    ],
)
def test_a_bad_v2_request_gets_a_400_that_says_why(server, body, message):
    reply = server.post("/v2/models/adder/infer", body)
    assert reply.status_code == 400
    assert message in reply.json()["error"]


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [
        (lambda: b" " * (65 << 20), {}, 413),
        (lambda: (b" " * (1 << 20) for _ in range(65)), {}, 413),
        (lambda: gzip.compress(b" " * (65 << 20), 1), {"Content-Encoding": "gzip"}, 413),
        (lambda: b'{"inputs": [' + b"[]," * 5_000_000 + b"[]]}", {}, 413),
        (lambda: json.dumps(v2("FP32", [], [2**40, 0])), {}, 413),
        (lambda: gzip.compress(BODY.encode())[:-9], {"Content-Encoding": "gzip"}, 400),
        (lambda: BODY, {"Content-Encoding": "br"}, 400),
        (lambda: BODY, {"Inference-Header-Content-Length": "999"}, 400),
        (lambda: BODY, {"X-Request-Timeout": "-1"}, 400),
    ],
)
def test_limits_and_bad_headers_are_refused_and_harm_nothing(server, content, headers, status):
    reply = server.post("/v2/models/adder/infer", content=content(), headers=headers)
    assert (reply.status_code, "error" in reply.json()) == (status, True)
    assert server.post(ADD, content=BODY).status_code == 200


def test_callers_of_mixed_shapes_get_their_own_rows_among_bad_ones(server):
    def call(number):
        random = np.random.default_rng(number)
        ids = random.integers(0, 8, random.integers(1, 4, 2))
        is_bad = number % 7 == 0
        ids[0, 0] += 8 * is_bad
        body = {
            "id": str(number),
            "inputs": [
                {"name": "ids", "datatype": "INT64", "shape": ids.shape, "data": ids.tolist()}
            ],
            "outputs": [{"name": ("values", "same")[number % 2]}],
        }
        reply = server.post("/v2/models/lookup/infer", body)
        assert reply.status_code == (400 if is_bad else 200)
        if not is_bad:
            (output,) = reply.json()["outputs"]
            assert reply.json()["id"] == str(number)
            assert output["data"] == (ids * (10, 1)[number % 2]).ravel().tolist()

    with ThreadPoolExecutor(32) as callers:
        list(callers.map(call, range(600)))


def test_a_model_that_mixes_rows_answers_the_same_under_concurrency(server):
    def call(seed):
        body = {"inputs": np.random.default_rng(seed).normal(size=(2, 8)).tolist()}
        return server.post("/v1/models/mixes_rows:predict", body).json()

    with ThreadPoolExecutor(64) as callers:
        assert list(callers.map(call, range(128))) == list(map(call, range(128)))
