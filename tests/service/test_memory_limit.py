"""A real server under `--max-memory`, with callers who ask for more."""

import contextlib
import gzip
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jitserve.wire.grpc import frames, headers
from jitserve.wire.grpc.calls import PREFIX
from tests import hungry_models
from tests.engines.runtime.graphs import LINEAR, random, save
from tests.hungry_models import MIB, PeakMemory, proportional_bytes
from tests.onnx_models import adder
from tests.service import grpc_calls
from tests.service.functions.folders import post, result, route, write_code
from tests.service.test_overload import request, send
from tests.serving import PATIENCE, Server, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

LIMIT = 704 * MIB
SCRATCH = 100 * MIB
ADMIN = {"Authorization": "Bearer key"}
CODE = """
import mmap, os, subprocess, sys, time
kept = []

@jitserve.function
def leak(mebibytes: int) -> int:
    kept.append(b"x" * (mebibytes << 20))
    return os.getpid()

@jitserve.function
def share() -> int:
    for _ in range(1000):
        kept.append(mmap.mmap(-1, 1 << 20))
        kept[-1].write(bytes(1 << 20))
        time.sleep(0.002)

@jitserve.function
def delegate() -> int:
    code = "import time; [time.sleep(0.002) or b'x' * 2**20 for _ in range(1000)]"
    return subprocess.run([sys.executable, "-c", code]).returncode"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = hungry_models.save_all(tmp_path_factory.mktemp("models"))
    adder(root / "adder/1", 1)
    write_code(root / "code", CODE)
    return root


@pytest.fixture(scope="module")
def limited(root):
    flags = f"--workers 2 --grpc-port 0 --allow-python --scratch-idle 0 --scratch-bytes {SCRATCH}"
    env = {"JITSERVE_MAX_MEMORY": str(LIMIT), "JITSERVE_ADMIN_KEYS": "key"}
    with Server(root, *flags.split(), env=env) as server:
        yield server


@pytest.fixture
def server(limited):
    """Whatever a test does, the limit holds and no worker dies."""
    with PeakMemory(limited.process.pid) as peak:
        yield limited
    assert peak.bytes <= LIMIT
    assert limited.metric("jitserve_worker_deaths_total") == 0


def take(server, model, nbytes):
    return post(server, f"{model}.forward", n=[int(nbytes) // 4])


def answer(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"]["y"]


def assert_too_large(reply):
    assert reply.status_code == 413, reply.text
    assert "--max-memory of 704.0 MiB" in reply.text


def call_limit(server):
    return server.metric("jitserve_memory_call_limit_bytes")


def test_the_metrics_show_the_limit_and_what_the_processes_hold(server):
    assert server.metric("jitserve_memory_limit_bytes") == LIMIT
    assert 100 * MIB < call_limit(server) < LIMIT - proportional_bytes(server.process.pid)

    def agree():
        used = server.metric("jitserve_memory_used_bytes")
        return used == pytest.approx(proportional_bytes(server.process.pid), rel=0.1)

    wait_until(agree)


def test_scratch_is_measured_and_goes_back_above_its_limit(server):
    """It comes before any shortage, during which scratch goes back at once."""

    def scratch():
        return server.metric("jitserve_scratch_bytes", model="expand")

    assert server.post("/v1/models/expand/scratch/drop", headers=ADMIN).is_success
    assert answer(take(server, "expand", 40 * MIB)) == 1
    assert scratch() == pytest.approx(40 * MIB, rel=0.6)
    before = proportional_bytes(server.process.pid)
    assert answer(take(server, "expand", 1.3 * SCRATCH)) == 1  # With an input of the same size.
    wait_until(lambda: scratch() < 2 * MIB and proportional_bytes(server.process.pid) < before)


@pytest.mark.parametrize(
    "model", ["expand", "tile", "range", pytest.param("loop", marks=pytest.mark.slow)]
)
def test_a_size_that_is_a_value_is_held_to_the_limit(server, model):
    assert_too_large(take(server, model, 2 << 30))
    assert answer(take(server, model, MIB)) == 1


@pytest.mark.parametrize(
    ("model", "too_many", "many"),
    [
        ("non_zero", 20_000_000, 1_000_000),
        ("unique", 10_000_000, 200_000),
        ("top_k", 40_000_000, 400_000),
        ("products", 20_000_000, 400_000),
        ("strings", 1_000_000, 20_000),
    ],
)
def test_what_an_op_takes_outside_the_arena_is_held_to_the_limit(server, model, too_many, many):
    assert_too_large(post(server, f"{model}.forward", n=[too_many]))
    assert answer(post(server, f"{model}.forward", n=[many])) == many


def test_a_size_that_onnxruntime_itself_refuses_is_too_large_as_well(server):
    assert take(server, "tile", 8 << 30).status_code == 413


def test_long_attention_is_refused_and_its_neighbours_are_answered(server):
    def attend(tokens):
        return post(server, "attention.forward", x=[[[2]] * tokens])

    with ThreadPoolExecutor(6) as pool:
        first, *small, last = pool.map(attend, [40_000, 8, 8, 8, 8, 40_000])
    assert_too_large(first)
    assert_too_large(last)
    assert [answer(reply) for reply in small] == [[[[2]] * 8]] * 4
    message = grpc_calls.request("attention", x=np.ones((1, 40_000, 1), np.float32))
    code, details = grpc_calls.refusal(grpc_calls.stub_for(server).ModelInfer, message)
    assert (code, "--max-memory" in details) == ("RESOURCE_EXHAUSTED", True)
    assert server.metric("jitserve_memory_refusals_total", cause="too_large") >= 3


def test_calls_that_fit_only_one_at_a_time_take_turns(server):
    nbytes = 0.6 * call_limit(server)
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda model: take(server, model, nbytes), ["expand", "tile"] * 2))
    assert list(map(answer, replies)) == [1] * 4
    wait_until(lambda: not server.metric("jitserve_memory_reserved_bytes"))


def test_a_reply_or_a_body_that_could_never_be_converted_is_refused(server):
    assert_too_large(take(server, "ones", 0.4 * call_limit(server)))
    body = b'{"inputs":{"x":[[' + b"0," * (20 * MIB) + b"0]]}}"
    options = {"content": gzip.compress(body, 1), "headers": {"Content-Encoding": "gzip"}}
    assert_too_large(server.post(route("adder.forward"), **options))


def ask_over_http(server, count):
    tensor = {"name": "n", "datatype": "INT64", "shape": [1], "data": [count]}
    body = {"inputs": [tensor], "parameters": {"binary_data_output": True}}
    return send(server, request("/v2/models/ones/infer", body))


def ask_over_grpc(server, count):
    message = grpc_calls.request("ones", n=np.int64([count])).SerializeToString()
    fields = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": b"/inference.GRPCInferenceService/ModelInfer",
        b"content-type": b"application/grpc",
    }
    host, port = server.grpc_address.split(":")
    connection = socket.create_connection((host, int(port)), PATIENCE)
    connection.sendall(
        frames.PREFACE
        + frames.frame(frames.SETTINGS, 0, 0)
        + frames.frame(frames.HEADERS, frames.END_HEADERS, 1, headers.encode(fields.items()))
        + frames.frame(frames.DATA, frames.END_STREAM, 1, PREFIX.pack(0, len(message)) + message)
    )
    return connection


@pytest.mark.parametrize("ask", [ask_over_http, ask_over_grpc])
def test_unread_replies_count_and_make_way_for_callers_who_read(server, ask):
    dropped = server.metric("jitserve_memory_evictions_total", kind="reply")
    with contextlib.ExitStack() as stack:
        for _ in range(LIMIT // (24 * MIB)):
            stack.enter_context(ask(server, 4 * MIB))
        wait_until(lambda: server.metric("jitserve_memory_unread_bytes") > 64 * MIB)
        assert answer(post(server, "adder.forward", x=[[1]])) == [[2]]
        hurried = {"X-Request-Timeout": "1"}  # It gives up waiting, unless this machine stalls.
        count = int(call_limit(server) - 4 * MIB) // 4
        assert post(server, "expand.forward", hurried, n=[count]).status_code in (200, 503, 504)
        wait_until(lambda: take(server, "expand", 0.7 * call_limit(server)).status_code == 200)
        assert server.metric("jitserve_memory_evictions_total", kind="reply") > dropped
    wait_until(lambda: not server.metric("jitserve_memory_unread_bytes"))


def test_memory_that_calls_take_during_a_load_is_not_taken_for_the_models(serve, tmp_path):
    save(tmp_path / "ones/model.onnx", hungry_models.GRAPHS["ones"])
    save(tmp_path / "expand/model.onnx", hungry_models.GRAPHS["expand"])
    gate, reached = tmp_path / ".gate", tmp_path / ".reached"
    gate.touch()
    slow_import = f"import os, time\nopen({str(reached)!r}, 'w').close()\n"
    write_code(
        tmp_path / "code",
        f"{slow_import}while not os.path.exists({str(gate)!r}): time.sleep(0.01)\n{CODE}",
    )
    flags = "--workers", 1, "--allow-python", "--max-memory", LIMIT
    server = serve(tmp_path, *flags, env={"JITSERVE_ADMIN_KEYS": "key"})
    before = call_limit(server)
    gate.unlink(), reached.unlink()
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        load = pool.submit(server.post, "/v2/repository/models/code/load", headers=ADMIN)
        wait_until(reached.exists)
        for _ in range(12):  # In turn, since a reply that must wait for memory may be refused.
            assert stack.enter_context(ask_over_http(server, 5 * MIB)).recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: server.metric("jitserve_memory_unread_bytes") > 160 * MIB)
        gate.touch()
        assert load.result().is_success
        hurried = {"X-Request-Timeout": "1"}
        reply = post(server, "expand.forward", hurried, n=[int(0.8 * before) // 4])
        assert reply.status_code in (200, 503, 504), reply.text
        wait_until(lambda: call_limit(server) == pytest.approx(before, rel=0.05))


def test_a_load_that_cannot_fit_fails_and_the_old_version_serves(server, root):
    file = save(root / "adder/2/model.onnx", LINEAR, w=random(64, 64))
    os.truncate(file, LIMIT // 2)
    reply = server.post("/v2/repository/models/adder/load", headers=ADMIN)
    assert (reply.status_code, "not enough memory" in reply.text) == (400, True), reply.text
    assert answer(post(server, "adder.forward", x=[[1]])) == [[2]]


def test_a_leak_in_python_costs_only_its_own_process(server):
    assert post(server, "code.leak", mebibytes=LIMIT // MIB).status_code == 413
    most = call_limit(server)
    leaker = result(post(server, "code.leak", mebibytes=int(0.8 * most) // MIB))
    assert answer(take(server, "expand", 0.8 * most)) == 1
    assert result(post(server, "code.leak", mebibytes=0)) != leaker
    assert server.metric("jitserve_memory_evictions_total", kind="python") == 1


@pytest.mark.parametrize("function", ["share", "delegate"])
def test_shared_memory_and_programs_that_python_starts_count_as_its_own(server, function):
    reply = post(server, f"code.{function}")
    assert (reply.status_code, "memory is short" in reply.text) == (503, True), reply.text


def test_openvino_is_held_to_the_limit_too(serve, tmp_path):
    pytest.importorskip("openvino")
    save(tmp_path / "attention/model.onnx", hungry_models.GRAPHS["attention"])
    server = serve(tmp_path, "--devices", "openvino", "--max-memory", LIMIT)

    def attend(tokens):
        x = np.linspace(1, 2, tokens).reshape(1, -1, 1).tolist()
        return post(server, "attention.forward", x=x)

    with PeakMemory(server.process.pid) as peak, ThreadPoolExecutor(4) as pool:
        assert_too_large(attend(40_000))
        replies = list(pool.map(attend, [2500, 6000] * 4))
    assert [reply.status_code for reply in replies] == [200] * 8
    assert peak.bytes <= LIMIT
