"""`Client` and `AsyncClient` behave as the local layer does."""

import asyncio
import json
import math
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import numpy as np
import onnx
import pytest
import trustme

import jitserve
from jitserve.client.requests import Allowance, Answer, Pause
from jitserve.wire.datatypes import DTYPES
from tests import onnx_models
from tests.layers import LAYERS, assert_matches, cases
from tests.service.mock_server import DESCRIPTION, MockServer, reply
from tests.serving import PATIENCE, Server

MODELS = LAYERS / "paddle3"
X = np.ones((1, 2), "float32")


@pytest.fixture(scope="module")
def layer():
    return jitserve.load(MODELS / "multi_combined")


@pytest.fixture(scope="module")
def client(shared_server):
    with jitserve.Client(shared_server.url, "multi_combined") as connected:
        yield connected


def test_importing_loads_neither_the_runtime_nor_the_server():
    code = "import sys; from jitserve import AsyncClient, Client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "httpx" in modules
    assert not {"onnxruntime", "onnx", "onnx_ir", "fastapi", "uvicorn"} & set(modules)


@pytest.mark.parametrize("model", ["multi_combined", "multi_output", "two_tower", "scalars"])
def test_functions_match_paddle(shared_server, model):
    with jitserve.Client(shared_server.url, model) as client:
        for name, inputs, expected in cases(MODELS / model):
            function = client.function(name)
            named = {spec.name: x for spec, x in zip(function.inputs, inputs, strict=True)}
            assert_matches(function(**named), expected)
            outputs = function(*inputs)
            assert_matches(outputs, expected)
            assert all(each.flags.writeable and each.flags.owndata for each in outputs)


def test_it_describes_itself_as_the_layer_does(client, layer):
    assert client.function_names == layer.function_names
    assert repr(client.attributes) == repr(layer.attributes)
    for saved in layer.saved_attributes:
        assert client.attribute(saved.name) == client.attribute(saved.full_name) == saved.value
    remote, local = client.function("infer"), layer.function("infer")
    assert (remote.inputs, remote.outputs, repr(remote)) == (
        local.inputs,
        local.outputs,
        repr(local),
    )


@pytest.mark.parametrize("datatype", DTYPES)
def test_every_type_comes_back_unchanged(shared_server, datatype):
    values = [["", "飞桨"], ["a\0", "b"]] if datatype == "BYTES" else [[0, 1], [1, 1]]
    x = np.array(values, DTYPES[datatype])
    with jitserve.Client(shared_server.address, "echo") as client:
        for array in (x, x.T, x[:0]):
            assert_matches(client.function(datatype)(array), [array])


def test_a_name_may_have_spaces_and_dots(shared_server):
    with jitserve.Client(shared_server.url + "/", "my 模型.v2", version=1) as client:
        assert client([[1, 2]])[0].tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("positional", "named"),
    [
        ((), {}),
        ((X,), {}),
        ((X, X), {}),
        ((X,), {"x": X}),
        ((), {"z": X}),
        (([[1e60] * 8],), {}),
        (([["1"] * 8],), {}),
    ],
)
def test_bad_input_raises_the_layers_own_error(client, layer, positional, named):
    with pytest.raises(jitserve.InputError) as local:
        layer.forward(*positional, **named)
    with pytest.raises(jitserve.InputError) as remote:
        client.forward(*positional, **named)
    assert str(remote.value) == str(local.value)


def test_unknown_names_list_those_that_exist(shared_server, client):
    with pytest.raises(jitserve.NotFoundError, match="forward, infer"):
        client.function("other")
    for name in ("other", "..", "a/b?c"):
        with pytest.raises(jitserve.NotFoundError, match="threshold"):
            client.attribute(name)
    with pytest.raises(jitserve.NotFoundError, match="two_tower"):
        jitserve.Client(shared_server.url, "other").forward(X)
    with pytest.raises(jitserve.NotFoundError, match="version"):
        jitserve.Client(shared_server.url, "adder", version=9).forward(X)


def test_the_servers_errors_keep_their_class(shared_server):
    with pytest.raises(jitserve.InputError):
        jitserve.Client(shared_server.url, "lookup").forward([[99]])
    with pytest.raises(jitserve.DeadlineError):
        jitserve.Client(shared_server.url, "counter", timeout=0.3).forward(onnx_models.ENDLESS)


def test_threads_share_a_client(shared_server):
    with jitserve.Client(shared_server.url, "adder") as client, ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda n: client.forward([[n]])[0].item(), range(40)))
    assert answers == list(range(1, 41))
    with pytest.raises(jitserve.Error, match="closed"):
        client.forward(X)


def test_no_thread_closes_a_connection_that_another_is_using(shared_server):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    client = jitserve.Client(shared_server.url, "adder", retries=0)
    try:
        with client, ThreadPoolExecutor(48) as pool:
            answers = list(pool.map(lambda n: client.forward([[n]])[0].item(), range(1000)))
    finally:
        sys.setswitchinterval(interval)
    assert answers == list(range(1, 1001))


def test_the_async_client_does_the_same(shared_server, layer):
    async def use():
        async with jitserve.AsyncClient(shared_server.url, "multi_combined") as client:
            with pytest.raises(jitserve.Error, match="await"):
                _ = client.function("infer").inputs
            every = list(cases(MODELS / "multi_combined"))
            calls = (client.function(name)(*inputs) for name, inputs, _ in every)
            for outputs, (*_, expected) in zip(await asyncio.gather(*calls), every, strict=True):
                assert_matches(outputs, expected)
            assert (await client.function("infer")).inputs == layer.function("infer").inputs
            assert await client.function_names == layer.function_names
            assert await client.attributes == layer.attributes
            assert await client.attribute("threshold") == 0.625
            with pytest.raises(jitserve.NotFoundError):
                await client.function("other")
            with pytest.raises(jitserve.InputError):
                await client.forward(X)

    asyncio.run(use())


@pytest.mark.slow
def test_it_follows_reloads_over_tls_with_a_key(tmp_path):
    def replace(version, name, dtype, columns, **attributes):
        shutil.rmtree(tmp_path / "m", ignore_errors=True)
        folder = onnx_models.save(
            tmp_path / "m" / version / "model.onnx",
            lambda g: g.output(f"{name}_out", g.input(name, dtype, [-1, columns]) + 1),
        )
        model = onnx.load(folder / "model.onnx")
        onnx.helper.set_model_props(model, attributes)
        onnx.save(model, folder / "model.onnx")

    def reload(*arguments, **attributes):
        replace(*arguments, **attributes)
        headers = {"authorization": "Bearer root"}
        assert server.post("/v2/repository/models/m/load", headers=headers).status_code == 200

    authority, pem, ca = trustme.CA(), tmp_path / "tls.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca)
    replace("1", "x", "float32", 2, label="old")
    keys = {"JITSERVE_API_KEYS": "key", "JITSERVE_ADMIN_KEYS": "root"}
    with Server(tmp_path / "m", "--tls-cert", pem, env=keys, verify=False) as server:
        with pytest.raises(jitserve.UnavailableError, match="certificate"):
            jitserve.Client(server.url, "m", api_key="key").forward(X)
        stranger = jitserve.Client(server.url, "m", verify=ca)
        with stranger, pytest.raises(jitserve.UnauthorizedError):
            stranger.forward(X)
        client = jitserve.Client(server.url, "m", api_key="key", verify=ca)
        forward = client.function("forward")
        assert (forward(X)[0].tolist(), client.attributes) == ([[2, 2]], {"label": "old"})
        reload("1", "z", "float64", 2, label="new")  # The server refuses the old form.
        assert forward([[0.1, 0.1]])[0].tolist() == [[1.1, 1.1]]
        assert client.attributes == {"label": "new"}
        reload("2", "z", "float64", 3)  # The client would refuse the new form.
        assert forward([[1, 2, 3]])[0].tolist() == [[2, 3, 4]]
        reload("3", "z", "float64", -1)  # Neither refuses.
        forward([[1, 2, 3]])
        assert forward.inputs[0].shape == (-1, -1)
        client.close()


def test_an_attribute_that_json_cannot_spell_keeps_its_type():
    values = {"limits": ("floats", [1.5, "-Infinity"]), "word": ("string", "NaN")}
    pages = {"/v1/models/m": {**DESCRIPTION, "attributes": {k: v[1] for k, v in values.items()}}}
    for name, (kind, value) in values.items():
        pages[f"/v1/models/m/attributes/{name}"] = {"type": kind, "value": value}
    with MockServer(pages=pages) as mock:
        attributes = jitserve.Client(mock.url, "m").attributes
    assert attributes == {"limits": [1.5, -math.inf], "word": "NaN"}


def forward(kind, url, **options):
    async def use():
        async with jitserve.AsyncClient(url, "m", **options) as client:
            return await client.forward(X)

    if kind == "async":
        return asyncio.run(use())
    with jitserve.Client(url, "m", **options) as client:
        return client.forward(X)


both = pytest.mark.parametrize("kind", ["sync", "async"])


@both
def test_a_503_is_retried_after_the_wait_that_it_asks_for(kind):
    busy = reply(503, b'{"error": "busy"}', "Retry-After: 0.2")
    with MockServer(lambda n: busy if n < 2 else reply()) as mock:
        assert forward(kind, mock.url, timeout=50)[0] == 7
    first, second, third = (float(call[1]["x-request-timeout"]) for call in mock.calls)
    assert 50 >= first >= second + 0.199 >= third + 0.398
    assert mock.calls[0][2].endswith(X.tobytes())


@pytest.mark.parametrize(
    ("answer", "options", "error", "calls"),
    [
        (reply(503, b"", "Retry-After: 0"), {"retries": 2}, jitserve.UnavailableError, 3),
        (reply(503, b"", "Retry-After: 0"), {"retries": 0}, jitserve.UnavailableError, 1),
        (reply(503, b"", "Retry-After: 100"), {"timeout": 50}, jitserve.UnavailableError, 1),
        (reply(503, b"", "Retry-After: inf"), {"timeout": None}, jitserve.UnavailableError, 1),
        (reply(502, b"<h1>Bad Gateway</h1>"), {}, jitserve.UnavailableError, 1),
        (None, {}, jitserve.UnavailableError, 1),
        (reply(403, b"[]"), {}, jitserve.ForbiddenError, 1),
        (reply(413, b""), {}, jitserve.TooLargeError, 1),
        (reply(500, b"\xff"), {}, jitserve.Error, 1),
        (reply(200, b"<html>"), {}, jitserve.Error, 1),
    ],
)
def test_retries_are_bounded_and_only_for_overload(answer, options, error, calls):
    with MockServer(lambda n: answer) as mock, pytest.raises(jitserve.Error) as raised:
        forward("sync", mock.url, **options)
    assert (raised.type, len(mock.calls)) == (error, calls)


@pytest.mark.parametrize(("header", "least"), [("7", 7), ("date", 20), ("soon", 0.1), ("-1", 0.1)])
def test_retry_after_may_be_seconds_a_date_or_nonsense(header, least):
    steps = Allowance(None, 1).ask("/")
    next(steps)
    header = formatdate(time.time() + least + 5, usegmt=True) if header == "date" else header
    pause = steps.send(Answer(503, {"retry-after": header}, b""))
    assert isinstance(pause, Pause) and least <= pause.seconds <= least * 1.6


def test_it_waits_for_a_model_that_is_loading_but_not_for_one_that_failed():
    absent = {"versions": [], "errors": ["version 1: damaged."]}
    states = iter([{**absent, "state": "failed"}, {**absent, "state": "loading"}, DESCRIPTION])
    with MockServer(pages={"/v1/models/m": lambda: next(states)}) as mock:
        with pytest.raises(jitserve.UnavailableError, match="damaged"):
            forward("sync", mock.url)
        assert forward("sync", mock.url)[0] == 7


@both
def test_an_answer_that_trickles_in_for_ever_meets_the_deadline(kind):
    ended = threading.Event()

    def trickle(_):
        yield b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n"
        for _ in range(PATIENCE * 20):
            yield None if ended.wait(0.05) else b" "

    with MockServer(trickle) as mock, pytest.raises(jitserve.DeadlineError):
        forward(kind, mock.url, timeout=0.3)
    ended.set()


@both
def test_a_server_that_is_down_is_named_without_its_password(kind):
    with socket.socket() as held:  # Bound, so that it is ours, but not listening.
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(jitserve.UnavailableError, match=f"cannot reach http://{address}"):
            forward(kind, f"http://me:secret@{address}")


@pytest.mark.parametrize(
    "mistake",
    [
        {"url": "ftp://127.0.0.1"},
        {"url": "http://"},
        {"url": "127.0.0.1:port"},
        {"model": ""},
        {"timeout": 0},
        {"timeout": math.nan},
        {"retries": -1},
        {"api_key": "secret\nx: y"},
        {"url": "https://127.0.0.1", "verify": "missing.pem"},
    ],
    ids=json.dumps,
)
def test_a_wrong_argument_is_refused_at_once(mistake):
    with pytest.raises(jitserve.InputError) as raised:
        jitserve.Client(**{"url": "127.0.0.1", "model": "m", **mistake})
    assert "secret" not in str(raised.value)
