"""One caller does not hurt another, on a real server with two workers."""

import gzip
import json
import os
import select
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as pb

from jitserve.cli.value_files import read_values
from jitserve.wire.signature import Parameter, Signature
from tests.onnx_models import ENDLESS, adder, counter, save
from tests.service import grpc_calls
from tests.service.functions.folders import result, route, write_code
from tests.service.test_overload import read_to_end, request, send
from tests.serving import (
    FOR_A_WORKER_TO_COUNT,
    FOR_A_WORKER_TO_TAKE_ITS_SLOT,
    PATIENCE,
    Server,
    children,
    freeze,
    wait_until,
)

pytestmark = pytest.mark.slow

CODE = f"""
@jitserve.function
def count(n: int, context: jitserve.Context) -> int:
    return int(context.call("counter.forward", n)[0])

@jitserve.function
def bulk(context: jitserve.Context) -> int:
    return len(context.call_many("counter.forward", [1] * 5 + [{ENDLESS}] * 95))

@jitserve.function
def echo(text: str) -> str:
    return text"""
CLOSE, GZIP = "Connection: close", {"Content-Encoding": "gzip"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    counter(root / "counter")
    for name in "abc":
        adder(root / name, 1)
    save(root / "rows/model.onnx", lambda g: g.output("y", g.input("x", "int64", [-1, 2]) * 3))
    write_code(root / "code", CODE)
    flags = "--workers 2 --engines 1 --allow-python --grpc-port 0 --max-uploads 4"
    waits = "--scratch-idle 600 --upload-timeout 600 --timeout 600"
    patient = FOR_A_WORKER_TO_TAKE_ITS_SLOT, FOR_A_WORKER_TO_COUNT
    with Server(root, *flags.split(), *waits.split(), patient=patient) as running:
        yield running


def v2_count(n, shape=(), **parameters):
    tensor = {"name": "n", "datatype": "INT64", "shape": shape, "data": [n]}
    return {"inputs": [tensor], "parameters": parameters}


def await_counter(server, busy, waiting):
    names = ("jitserve_engines_busy", "jitserve_queue_depth")
    wait_until(lambda: [server.metric(name, model="counter") for name in names] == [busy, waiting])


def test_urgent_calls_go_first_from_any_worker_transport_or_depth(server):
    endless = request("/v2/models/counter/infer", v2_count(ENDLESS))
    with ExitStack() as stack:
        running = stack.enter_context(send(server, endless))
        await_counter(server, 1, 0)
        for _ in range(3):
            stack.enter_context(send(server, endless))
        await_counter(server, 1, 3)
        direct = send(server, request("/v2/models/counter/infer", v2_count(2, priority=1), CLOSE))
        await_counter(server, 1, 4)
        message = grpc_calls.count_to(3, {"priority": pb.InferParameter(uint64_param=2)})
        over_grpc = grpc_calls.stub_for(server).ModelInfer.future(message, timeout=PATIENCE)
        await_counter(server, 1, 5)
        body = v2_count(4, [1], priority=3)
        inner = send(server, request("/v2/models/code.count/infer", body, CLOSE))
        await_counter(server, 1, 6)
        running.close()
        assert '"data":[2]' in read_to_end(direct) and '"data":[4]' in read_to_end(inner)
        assert grpc_calls.outputs(over_grpc.result())["count"] == 3
    await_counter(server, 0, 0)


@pytest.mark.parametrize("priority", [-1, 1.5, "high", True, 2**64])
def test_a_priority_that_is_no_level_is_refused(server, priority):
    reply = server.post("/v2/models/counter/infer", v2_count(1, priority=priority))
    assert (reply.status_code, "'priority'" in reply.text) == (400, True)


def test_small_calls_do_not_wait_for_the_inner_calls_of_a_bulk_call(server):
    with send(server, request(route("counter.forward"), {"inputs": ENDLESS})) as running:
        await_counter(server, 1, 0)
        with send(server, request(route("code.bulk"), {})):
            await_counter(server, 1, 100)
            paths = map(route, ["counter.forward", "code.count"] * 2)
            small = [send(server, request(path, {"inputs": 7}, CLOSE)) for path in paths]
            await_counter(server, 1, 104)
            running.close()
            assert all(":7}" in read_to_end(each) for each in small)
    await_counter(server, 0, 0)


def test_a_call_of_very_many_rows_has_the_same_answer_in_slices(server):
    x = np.arange(400_000).reshape(-1, 2)
    reply = grpc_calls.stub_for(server).ModelInfer(grpc_calls.request("rows", x=x))
    assert np.array_equal(grpc_calls.outputs(reply)["y"], 3 * x)
    assert server.metric("jitserve_batch_size_count", model="rows") > 1
    assert server.metric("jitserve_batch_size_sum", model="rows") == len(x)
    assert server.metric("jitserve_calls_total", model="rows") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_small_compressed_calls_are_answered_while_heavy_bodies_are_being_decoded(server):
    def start_heavy_call():
        message = pb.ModelInferRequest(model_name="rows")
        tensor = message.inputs.add(name="x", datatype="INT64", shape=[600_000, 2])
        tensor.contents.int64_contents.extend([1] * 1_200_000)
        return stub.ModelInfer.future(message, compression=grpc.Compression.Gzip, timeout=PATIENCE)

    def is_decoder(pid):
        return b"decoding_process" in Path(f"/proc/{pid}/cmdline").read_bytes()

    stub, http = grpc_calls.stub_for(server), server.http
    padded = gzip.compress(b'{"inputs": [[1]]}' + b" " * (9 << 20))
    head = request("/v1/models/a:predict", 0, "Content-Encoding: gzip", length=len(padded))[:-1]
    start_heavy_call().result()
    with send(server, head + padded) as heavy:
        assert b"[[2.0]]" in heavy.recv(4096)
        decoders = [pid for each in server.workers for pid in children(each) if is_decoder(pid)]
        assert len(decoders) == 2
        for pid in decoders:
            freeze(pid)
        try:
            heavy.sendall(head + padded)
            over_grpc, small = start_heavy_call(), gzip.compress(b'{"inputs": [[5]]}')
            for model in "abab":
                path, headers = f"/v1/models/{model}:predict", {**GZIP, "Connection": "close"}
                assert http.post(path, content=small, headers=headers).json() == {"outputs": [[6]]}
                stub.ModelInfer(grpc_calls.add(model), PATIENCE, compression=grpc.Compression.Gzip)
            assert not over_grpc.done() and not select.select([heavy], [], [], 0)[0]
        finally:
            for pid in decoders:
                os.kill(pid, signal.SIGCONT)
        assert b"[[2.0]]" in heavy.recv(4096)
    assert (grpc_calls.outputs(over_grpc.result())["y"] == 3).all()


def test_stalled_uploads_keep_no_other_out_and_are_shed_only_for_its_sake(server):
    def start_upload(model):
        whole = request(f"/v1/models/{model}:predict", {"inputs": [[1]]}, "Expect: 100-continue")
        connection = stack.enter_context(send(server, whole[:-3]))
        return connection if connection.recv(4096).startswith(b"HTTP/1.1 100") else None

    def finish(connection):
        connection.sendall(b"]]}")
        return connection.recv(4096)

    with ExitStack() as stack:
        stalled = [start_upload(model) for model in "aaaabbbb"]
        assert b"[[2.0]]" in finish(start_upload("c"))
        newcomer = wait_until(lambda: start_upload("a"))
        shed = select.select(stalled, [], [], PATIENCE)[0]
        assert all(b" 408 " in each.recv(4096) for each in shed)
        kept = [each for each in (*stalled, newcomer) if each not in shed]
        assert sum(b"[[2.0]]" in finish(each) for each in kept) >= 7


def test_many_pipelined_requests_all_get_their_answer(server):
    one = request("/v1/models/a:predict", {"inputs": [[1]]}, "X-Pad: " + "x" * 900)
    last = request("/v1/models/a:predict", {"inputs": [[1]]}, CLOSE)
    assert read_to_end(send(server, one * 400 + last)).count("HTTP/1.1 200") == 401


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_no_part_of_a_text(server, encoding):
    text, path = "día\ufeff 中", route("code.echo")
    data, body = text.encode(encoding), json.dumps({"inputs": text}).encode(encoding)
    for sent in ({"files": {"text": data}}, {"content": body}):
        assert result(server.http.post(path, **sent)) == text
    if encoding != "utf-16":  # The protocol's strings are UTF-8.
        raw = {"content": data, "headers": {"Inference-Header-Content-Length": "0"}}
        reply = server.http.post("/v2/models/code.echo/infer", **raw)
        assert reply.content.endswith(b"\0" + text.encode())
        message = grpc_calls.request("code.echo", text=np.array([data], object))
        reply = grpc_calls.stub_for(server).ModelInfer(message)
        assert grpc_calls.outputs(reply)["result"].tolist() == [text.encode()]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_nor_is_it_part_of_a_file_for_the_call_command(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("día", encoding)
    signature = Signature("echo", (Parameter("text", "str", "text", None),), ())
    assert read_values(signature, [str(tmp_path / "a.txt")]) == {"text": "día"}
