"""Full queues, deadlines, slow and odd connections, and stopping."""

import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.onnx_models import ENDLESS, adder, counter
from tests.serving import FOR_AN_UPLOAD_TO_GO_ON, PATIENCE, Server, wait_until

COUNT = "/v1/models/counter:predict"
ADD = "/v1/models/adder:predict"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    counter(folder / "counter")
    (counter(folder / "hasty") / "jitserve.toml").write_text("timeout = 0.05")
    adder(folder / "adder", 1)
    adder(folder / "other", 1)
    return folder


@pytest.fixture(scope="module")
def server(root):
    limits = "--max-queue 2 --max-uploads 3 --max-upload-bytes 1KiB --upload-timeout 2"
    flags = "--engines", 1, "--idle-timeout", 3, *limits.split()
    with Server(root, *flags, patient=[FOR_AN_UPLOAD_TO_GO_ON]) as running:
        running.http.headers["Connection"] = "close"  # Or a request may cross the idle timeout.
        yield running


def request(path, body, *headers, length=None):
    body = json.dumps(body)
    lines = [f"POST {path} HTTP/1.1", f"Content-Length: {length or len(body)}", *headers]
    return "\r\n".join([*lines, "", body]).encode()


def send(server, data):
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    connection.sendall(data)
    return connection


def read_to_end(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode()


def await_load(server, busy, waiting):
    def load():
        names = ("jitserve_engines_busy", "jitserve_queue_depth")
        return [server.metric(name, model="counter") for name in names]

    wait_until(lambda: load() == [busy, waiting], f"{busy} running and {waiting} waiting")


def test_overload_is_shed_and_work_whose_caller_left_never_starts(server):
    runs = server.metric("jitserve_compute_seconds_count", model="counter")
    callers = [send(server, request(COUNT, {"inputs": ENDLESS}))]
    await_load(server, 1, 0)
    callers += [send(server, request(COUNT, {"inputs": ENDLESS})) for _ in range(2)]
    await_load(server, 1, 2)
    refused = server.post(COUNT, {"inputs": 1})
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert server.post(ADD, {"inputs": [[1]]}).json() == {"outputs": [[2]]}
    assert server.get("/v2/health/ready").status_code == 200
    both = request(COUNT, {"inputs": 1}) + request(ADD, {"inputs": [[1]]})
    last = request(COUNT, {"inputs": 1}, "Connection: close")
    replies = read_to_end(send(server, both * 2 + last))
    assert re.findall(r"HTTP/1.1 (\d+)", replies) == ["503", "200", "503", "200", "503"]
    for waiting in (1, 0):
        callers.pop().close()
        await_load(server, 1, waiting)
    callers.pop().close()
    await_load(server, 0, 0)
    assert server.metric("jitserve_compute_seconds_count", model="counter") == runs + 1
    assert server.metric("jitserve_calls_total", model="counter", outcome="cancelled") >= 3


V2 = {"inputs": [{"name": "n", "datatype": "INT64", "shape": [], "data": [ENDLESS]}]}


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        (COUNT, {"inputs": ENDLESS}, {"X-Request-Timeout": "0.05"}),
        (COUNT, {"inputs": ENDLESS}, {"X-Request-Timeout": "0.05", "Expect": "100-continue"}),
        ("/v2/models/counter/infer", {**V2, "parameters": {"timeout": 50_000}}, {}),
        ("/v1/models/hasty:predict", {"inputs": ENDLESS}, {"X-Request-Timeout": "500"}),
    ],
)
def test_a_deadline_stops_an_endless_loop(server, path, body, headers):
    reply = server.post(path, body, headers=headers)
    assert (reply.status_code, "0.05 s" in reply.text) == (504, True)
    wait_until(lambda: server.metric("jitserve_engines_busy") == 0)
    assert server.post(COUNT, {"inputs": 3}).json() == {"outputs": 3}


def test_a_deadline_fires_in_the_queue_while_the_engine_is_busy(server):
    with send(server, request(COUNT, {"inputs": ENDLESS})):
        await_load(server, 1, 0)
        reply = server.post(COUNT, {"inputs": 1}, headers={"X-Request-Timeout": "0.05"})
        assert (reply.status_code, "while waiting" in reply.text) == (504, True)
        await_load(server, 1, 0)
    await_load(server, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "size"), [(3, 10), (1, 1020)])
def test_slow_uploads_are_bounded_for_each_model_and_then_cut_off(server, count, size):
    head = request(ADD, " " * (size - 2), length=size + 1)
    slow = [send(server, head) for _ in range(count)]
    assert server.get("/v2/health/live").is_success  # A later connection, so they have been read.
    # It lacks its last chunk, since a request that arrives in one piece is no upload.
    chunked = f"POST {ADD} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
    with send(server, chunked + b'11\r\n{"inputs": [[1]]}\r\n') as further:
        assert further.recv(12) == b"HTTP/1.1 503"
    assert server.post("/v1/models/other:predict", {"inputs": [[1]]}).status_code == 200
    for connection in slow:
        with connection:
            assert connection.recv(12) == b"HTTP/1.1 408"
    assert server.post(ADD, {"inputs": [[1]]}).status_code == 200


@pytest.mark.slow
def test_a_connection_that_never_finishes_its_headers_is_closed(server):
    assert read_to_end(send(server, b"POST / HTTP/1.1\r\nHost")) == ""


@pytest.mark.parametrize("headers", [(), ("Expect: 100-continue",)])
def test_a_caller_that_pipelined_and_left_frees_its_engine(server, headers):
    with send(server, request(COUNT, {"inputs": ENDLESS}, *headers) + b"GET / HTTP/1.1\r\n\r\n"):
        await_load(server, 1, 0)
    await_load(server, 0, 0)


def test_pipelined_requests_are_answered_in_order(server):
    first = request(COUNT, {"inputs": 5000}) + b"GET /v2/health/live HTTP/1.1\r\n\r\n"
    last = request(ADD, {"inputs": [[1]]}, "Connection: close")
    bodies = re.findall(r"\{.*?\}", read_to_end(send(server, first + last)))
    assert bodies == ['{"outputs":5000}', '{"live":true,"ready":true}', '{"outputs":[[2.0]]}']


def test_a_repeated_head_is_never_taken_for_the_same_request(server):
    with send(server, b"") as connection:
        for x, pieces in ((1, 1), (2, 1), (3, 2), (4, 1), ("", 1), (5, 1)):
            data = request(ADD, {"inputs": [[x]]})
            for piece in (data,) if pieces == 1 else (data[:-2], data[-2:]):
                connection.sendall(piece)
                server.get("/v2/health/live")  # So that the pieces arrive apart.
            assert (f"[[{x + 1}.0]]" if x else "400") in connection.recv(1 << 16).decode()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (request(ADD, {"inputs": [[1]]}).replace(b"1.1", b"1.0"), "[[2.0]]"),
        (request(ADD, {"inputs": [[1]]}, "Connection: Upgrade, close", "Upgrade: h2c"), "[[2.0]]"),
        (request("/v1/models/nope:predict", " " * (8 << 20), "Connection: close"), "HTTP/1.1 404"),
        (b"HEAD /health HTTP/1.1\r\nConnection: close\r\n\r\n", "HTTP/1.1 200"),
        (request(COUNT, {"inputs": 5000}) + b"not HTTP\r\n\r\n", '{"outputs":5000}'),
        (request(ADD, {}, "Cookie: " + "a" * 66_000), "HTTP/1.1 431"),
        (b"not HTTP\r\n\r\n", '{"error":"the request is not valid HTTP'),
    ],
    ids=["HTTP/1.0", "an offer of HTTP/2", "refused early", "HEAD", "then junk", "huge", "junk"],
)
def test_less_common_clients_get_their_reply(server, data, expected):
    assert expected in read_to_end(send(server, data))


def test_sigterm_turns_readiness_off_answers_what_was_accepted_and_exits_0(serve, root):
    server = serve(root, "--drain-delay", 2, "--grace", 0.5)
    head = request(ADD, {"inputs": [[1]]})
    with ThreadPoolExecutor(1) as caller, send(server, head[:-3]) as uploading:
        endless = caller.submit(server.post, COUNT, {"inputs": ENDLESS})
        await_load(server, 1, 0)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.get("/v2/health/ready").status_code == 503)
        uploading.sendall(head[-3:])
        assert "[[2.0]]" in read_to_end(uploading)
        assert endless.result().status_code == 503
    assert server.process.wait(PATIENCE) == 0
