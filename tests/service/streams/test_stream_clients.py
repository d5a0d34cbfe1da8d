"""Streams through the clients and the commands."""

import asyncio
import json

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.bench.events import ServerSentEvents
from jitserve.cli.commands import app
from jitserve.client.streams import OpenStream
from jitserve.wire.signature import Parameter
from tests.service.streams.watching import await_closing
from tests.serving import PATIENCE

OPTIONS = {"api_key": "key", "timeout": PATIENCE}


@pytest.fixture
def client(server):
    with jitserve.Client(server.url, "s", **OPTIONS) as client:
        yield client


def test_values_come_back_as_their_hints_say(client):
    assert list(client.function("count").stream(3)) == [0, 1, 2] == client.function("count")(3)[0]
    assert list(client.function("blobs").stream()) == [b"\xff\n\n", b""]
    assert list(client.function("points").stream()) == [{"x": 0}, {"x": 1}]
    arrays = list(client.function("reused").stream(size=1))
    assert [(each.dtype, *each) for each in arrays] == [(np.float32, n) for n in (1, 2, 3)]


def test_errors_raise_where_they_happen(client):
    values = client.function("count").stream(1, then="refuse")
    assert next(values) == 0
    with pytest.raises(jitserve.InputError, match="enough"):
        next(values)
    with pytest.raises(jitserve.InputError, match="does not yield"):
        next(client.function("size_of").stream(b""))


def test_leaving_the_loop_stops_the_function(server, client):
    for _ in client.function("endless").stream("client"):
        break
    await_closing(server, "client")


def test_a_stream_without_its_end_is_an_error():
    cut = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=b"data: {")
    with pytest.raises(jitserve.UnavailableError, match="cut off"):
        list(OpenStream(cut, Parameter("result", "int", "number", None)).read("there"))


def test_the_async_client_iterates(server):
    async def run():
        async with jitserve.AsyncClient(server.url, "s", **OPTIONS) as client:
            assert [each async for each in client.function("acount").stream(2)] == [0, 1]
            with pytest.raises(jitserve.InputError, match="enough"):
                [each async for each in client.function("count").stream(1, "refuse")]
            values = client.function("endless").stream("async client")
            await anext(values)
            await values.aclose()
            await_closing(server, "async client")

    asyncio.run(run())


def test_call_prints_a_line_for_each_value(server):
    def call(inputs, *flags):
        arguments = ["call", server.url, "s.count", "-", "--api-key", "key", *flags]
        ran = CliRunner().invoke(app, arguments, json.dumps(inputs))
        lines = ran.stdout.splitlines()
        return ran.exit_code, [json.loads(line)["outputs"]["result"] for line in lines]

    assert call({"n": 2}) == (0, [0, 1])
    assert call({"n": 2}, "--no-stream") == (0, [[0, 1]])
    assert call({"n": 2, "then": "raise"}) == (1, [0, 1])


@pytest.mark.parametrize("scheme", ["http", "grpc"])
@pytest.mark.parametrize("then", ["", "raise"])
def test_bench_times_the_events(server, tmp_path, scheme, then):
    inputs, results = tmp_path / "inputs.json", tmp_path / "results.json"
    inputs.write_text(json.dumps({"n": [3], "then": [then]}))
    url = server.url if scheme == "http" else f"grpc://{server.grpc_address}"
    flags = f"--duration 0.1 --warmup 0 --concurrency 2 --timeout {PATIENCE} --api-key key"
    files = "--input", str(inputs), "--json", str(results), "--html", str(tmp_path / "a.html")
    ran = CliRunner().invoke(app, ["bench", url, "s.count", *flags.split(), *files])
    (step,) = json.loads(results.read_text())["steps"]
    if then:
        assert list(step["errors"]) == ["error event" if scheme == "http" else "gRPC INTERNAL"]
        assert not step["successes"]
        return
    assert step["successes"] == step["requests"] > 0 and "between" in ran.output
    assert 0 < step["first_event_ms"]["mean"] < step["latency_ms"]["mean"]
    assert step["between_events_ms"]["max"] < step["latency_ms"]["max"]


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (b"event: end\n\n", None),
        (b"event: error\ndata: {}\n\n", "error event"),
        (b"", "cut stream"),
    ],
)
@pytest.mark.parametrize("size", [1, 7, 9999])
def test_bench_finds_events_however_they_are_split(ending, kind, size):
    values, body = [], b"data: 1\n\ndata: %b\n\n%b" % (b"2" * 2000, ending)
    events = ServerSentEvents(lambda: values.append(None))
    for start in range(0, len(body), size):
        events.feed(body[start : start + size])
    assert (len(values), events.failure and events.failure.kind) == (2, kind)
