"""Functions that yield, over HTTP."""

import json
import signal
import socket

import pytest

from jitserve.wire.events import are_accepted
from tests.service.functions.folders import copy_code, post, result, route
from tests.service.streams.reading import END, EVENTS, parsed, read, reading
from tests.service.streams.watching import await_closing, await_standstill, progress
from tests.service.updating import load
from tests.serving import PATIENCE, Server, wait_until


@pytest.mark.parametrize(
    ("name", "inputs", "values"),
    [
        ("count", {"n": 3}, [0, 1, 2]),
        ("acount", {"n": 3}, [0, 1, 2]),
        ("count", {"n": 0}, []),
        ("acount", {"n": 0}, []),
        ("reused", {}, [[1, 1], [2, 2], [3, 3]]),
        ("reused", {"size": 20_000}, [[n] * 20_000 for n in (1, 2, 3)]),
        ("blobs", {}, ["/woK", ""]),
        ("points", {}, [{"x": 0}, {"x": 1}]),
        ("anything", {"values": (odd := [None, "a\n\ndata: b\r\u2028\x85é", [], {}])}, odd),
    ],
)
def test_the_events_are_the_values_of_the_list(server, name, inputs, values):
    assert read(server, f"s.{name}", **inputs) == [*values, END]
    assert result(post(server, f"s.{name}", **inputs)) == values


def test_an_event_is_shaped_like_its_routes_reply(server):
    reply = post(server, "s.count", EVENTS, n=1)
    event = b'{"model":"s","version":"1","function":"count","outputs":{"result":0}}'
    assert reply.content == b"data: %b\n\nevent: end\n\n" % event
    tensor = {"name": "n", "datatype": "INT64", "shape": [1], "data": [2]}
    reply = server.post("/v2/models/s.count/infer", {"inputs": [tensor]}, headers=EVENTS)
    outputs = json.loads(reply.text.split("\n\n")[1].removeprefix("data: "))["outputs"]
    assert outputs == [tensor | {"name": "result", "data": [1]}]


def test_other_functions_answer_as_ever(server):
    assert result(post(server, "s.size_of", EVENTS, data="YWJj")) == 3


@pytest.mark.parametrize(
    ("accept", "is_accepted"),
    [
        (b"Text/Event-Stream; charset=utf-8", True),
        (b"application/json, text/event-stream", True),
        (b"application/json, text/event-stream;q=0.5", False),
        (b"text/event-stream ; Q=0", False),
        (b"*/*", False),
    ],
)
def test_the_header_is_read_as_http_has_it(accept, is_accepted):
    assert are_accepted(accept) is is_accepted


@pytest.mark.parametrize("name", ["count", "acount"])
@pytest.mark.parametrize(("then", "status"), [("refuse", 400), ("raise", 500), ("lie", 500)])
def test_an_error_is_an_event_once_a_value_has_gone(server, name, then, status):
    *values, (kind, data) = read(server, f"s.{name}", n=2, then=then)
    assert (values, kind, data["status"]) == ([0, 1], "error", status)
    assert ("enough" if status == 400 else "The log has it") in data["error"]
    assert "secret" not in data["error"]
    assert post(server, f"s.{name}", EVENTS, n=0, then=then).status_code == status
    assert post(server, f"s.{name}", n=2, then=then).status_code == status


def test_a_crash_is_an_error_event(server):
    *values, (kind, data) = read(server, "doomed.count", n=2, then="exit")
    assert (values, kind, data["status"]) == ([0, 1], "error", 500)


def test_a_stream_needs_a_key(server):
    assert post(server, "s.count", EVENTS | {"authorization": "Bearer no"}, n=1).status_code == 401


def test_a_value_is_sent_before_the_next_is_made_and_counts_as_one_request(server):
    with reading(server, "s.gated", key="one") as events:
        assert next(events) == "first"
        post(server, "s.release", key="one")
        assert list(events) == ["second", END]
    wait_until(lambda: server.metric("jitserve_calls_total", function="gated", outcome="ok"))


@pytest.mark.parametrize("name", ["endless", "aendless"])
def test_a_reader_holds_it_back_and_stops_it(server, name):
    with reading(server, f"s.{name}", key=name, size=100_000) as events:
        next(events)
        made = await_standstill(server, name)
        assert made < 100
        for _ in range(made + 5):
            assert next(events) == "x" * 100_000
        assert not progress(server, name)["closed"]
    await_closing(server, name)


@pytest.mark.parametrize("name", ["endless", "aendless"])
def test_a_deadline_ends_it(server, name):
    key, short = f"late {name}", {"x-request-timeout": "2.5"}
    with reading(server, f"s.{name}", short, key=key, size=100_000) as events:
        await_closing(server, key)
        *values, (kind, data) = events
    assert values and (kind, data["status"]) == ("error", 504)


@pytest.mark.parametrize("name", ["endless", "aendless"])
def test_a_list_is_bounded(server, name):
    reply = post(server, f"s.{name}", key=f"list {name}", size=10_000_000)
    assert reply.status_code == 413 and "text/event-stream" in reply.json()["error"]
    await_closing(server, f"list {name}")


def test_http_1_0_gets_no_chunks(server):
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
        connection.sendall(
            f"POST {route('s.count')} HTTP/1.0\r\nAuthorization: Bearer key\r\n"
            'Accept: text/event-stream\r\nContent-Length: 12\r\n\r\n{"inputs":2}'.encode()
        )
        with connection.makefile() as reply:
            body = reply.read().partition("\n\n")[2]
    assert list(parsed(body.splitlines())) == [0, 1, END]


def test_a_stream_keeps_its_version_through_a_reload(server, root):
    with reading(server, "reloaded.endless", key="old", size=100_000) as events:
        next(events)
        code = root / "reloaded" / "functions.py"
        code.write_text(code.read_text().replace('"x" * size', '"y" * size'))
        assert load(server, "reloaded").status_code == 200
        with reading(server, "reloaded.endless", key="new") as new:
            assert next(new) == "y"
        assert {next(events)[0] for _ in range(150)} == {"x"}


def test_an_inner_call_gets_the_list(server):
    assert result(post(server, "s.listed")) == [[1, 1], [2, 2], [3, 3], 0, 1]


@pytest.mark.parametrize("relay", ["s.relay", "s.arelay"])
def test_an_inner_call_can_read_a_stream(server, relay):
    def relayed(name, most=9, **inputs):
        return read(server, relay, name=name, inputs=inputs, most=most)

    assert relayed("acount", n=2) == [0, 1, END]
    assert relayed("points") == [{"x": 0}, {"x": 1}, END]
    assert relayed("count", n=1, then="refuse")[1][1]["status"] == 400
    assert relayed("endless", 2, key=relay) == ["x", "x", END]
    await_closing(server, relay)
    assert progress(server, relay)["made"] == 2
    reply = post(server, relay, name="size_of", inputs={}, most=1)
    assert "does not yield" in reply.json()["error"]


@pytest.mark.slow
@pytest.mark.parametrize(("grace", "ending"), [(600, "end"), (0.1, "error")])
def test_a_stop_gives_a_stream_its_grace(tmp_path, grace, ending):
    with (
        Server(copy_code("streams", tmp_path / "s"), "--allow-python", "--grace", grace) as server,
        reading(server, "s.until", path=str(tmp_path / "go")) as events,
    ):
        server.process.send_signal(signal.SIGTERM)
        server.wait_for_log("stopping")
        if ending == "end":
            (tmp_path / "go").touch()
        assert list(events)[-1][0] == ending
        wait_until(lambda: server.process.poll() is not None)
