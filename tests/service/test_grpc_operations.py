"""Keys, TLS, limits, traces, workers and stopping, over gRPC."""

import json
import os
import signal
import ssl
import sys
from collections import Counter

import grpc
import numpy as np
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub
from typer.testing import CliRunner

from jitserve.cli.commands import app
from tests.onnx_models import ENDLESS, adder, counter, save
from tests.service.functions.folders import write_code
from tests.service.grpc_calls import (
    OPTIONS,
    add,
    bearer,
    channel_to,
    count_to,
    outputs,
    refusal,
    request,
    stub_for,
)
from tests.service.test_access import collector, spans  # noqa: F401
from tests.serving import FOR_A_WORKER_TO_ACCEPT, PATIENCE, Server, wait_until

KEY, ADMIN = bearer("one"), bearer("root")
STATUS = health_pb2.HealthCheckResponse
CODE = """
import os, pathlib, time

@jitserve.function
def pid() -> int:
    return os.getppid()  # The worker.

@jitserve.function
def repeat(data: bytes, times: int = 2) -> bytes:
    return data * times

@jitserve.function
def keys(value: dict) -> dict:
    return {"keys": sorted(value)}

@jitserve.function
def broken() -> int:
    raise RuntimeError("secret")

@jitserve.function
def wait_for(path: str) -> bool:
    while not pathlib.Path(path).exists():
        time.sleep(0.01)
    return True
"""


def text(value):
    return np.array([value], object)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_code(folder / "code", CODE)
    adder(folder / "adder", 1)
    adder(folder / "spare", 1)
    (counter(folder / "counter") / "jitserve.toml").write_text("engines = 1")

    def noise(g):
        g.output("y", g.op("RandomUniformLike", g.input("x", "float32", [-1, -1])))

    save(folder / "noise" / "model.onnx", noise)
    return folder


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    return folder


@pytest.fixture(scope="module")
def server(root, authority, collector):  # noqa: F811
    with Server(
        *(root, "--grpc-port", 0, "--allow-python", "--tls-cert", authority / "tls.pem"),
        *("--max-body", "1MiB", "--max-queue", 1),
        *("--log-format", "json", "--access-log", "--traces", collector),
        env={
            "JITSERVE_API_KEYS": "one",
            "JITSERVE_ADMIN_KEYS": "root",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        },
        verify=ssl.create_default_context(cafile=authority / "ca.pem"),
    ) as running:
        running.http.headers.update(KEY)
        yield running


@pytest.fixture(scope="module")
def channel(server, authority):
    trust = grpc.ssl_channel_credentials((authority / "ca.pem").read_bytes())
    with grpc.secure_channel(server.grpc_address, trust, OPTIONS) as channel:
        yield channel


@pytest.fixture(scope="module")
def stub(channel):
    return GRPCInferenceServiceStub(channel)


def test_all_but_the_probes_need_a_key(stub, channel):
    assert outputs(stub.ModelInfer(add(), metadata=KEY)) == {"y": [[2]]}
    guarded = ["ModelInfer", "ModelReady", "ServerMetadata", "ModelMetadata", "ModelConfig"]
    guarded += ["ModelStatistics", "RepositoryIndex", "RepositoryModelLoad", "Unknown"]
    paths = [f"/inference.GRPCInferenceService/{name}" for name in guarded]
    for path in (*paths, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"):
        for metadata in ([], bearer("on")):
            assert (
                refusal(channel.unary_unary(path), b"", metadata=metadata)[0] == "UNAUTHENTICATED"
            )
    assert stub.ServerLive(pb.ServerLiveRequest()).live
    assert stub.ServerReady(pb.ServerReadyRequest()).ready
    check = health_pb2_grpc.HealthStub(channel).Check
    assert check(health_pb2.HealthCheckRequest()).status == STATUS.SERVING


def test_an_admin_unloads_and_loads_while_health_is_watched(stub, channel):
    watch = health_pb2_grpc.HealthStub(channel).Watch
    changes = watch(health_pb2.HealthCheckRequest(service="spare"), timeout=PATIENCE)
    assert next(changes).status == STATUS.SERVING
    unload = pb.RepositoryModelUnloadRequest(model_name="spare")
    assert refusal(stub.RepositoryModelUnload, unload, metadata=KEY)[0] == "PERMISSION_DENIED"
    stub.RepositoryModelUnload(unload, metadata=ADMIN)
    assert next(changes).status == STATUS.NOT_SERVING
    assert not stub.ModelReady(pb.ModelReadyRequest(name="spare"), metadata=KEY).ready
    assert refusal(stub.ModelInfer, add("spare"), metadata=KEY)[0] == "UNAVAILABLE"
    index = stub.RepositoryIndex(pb.RepositoryIndexRequest(ready=True), metadata=KEY)
    assert {"adder", "spare"} & {each.name for each in index.models} == {"adder"}
    for code, fields in (
        ("PERMISSION_DENIED", {"model_name": "spare", "parameters": {"config": {}}}),
        ("NOT_FOUND", {"model_name": "missing"}),
    ):
        load = pb.RepositoryModelLoadRequest(**fields)
        assert refusal(stub.RepositoryModelLoad, load, metadata=ADMIN)[0] == code
    stub.RepositoryModelLoad(pb.RepositoryModelLoadRequest(model_name="spare"), metadata=ADMIN)
    assert next(changes).status == STATUS.SERVING
    changes.cancel()
    unknown = watch(health_pb2.HealthCheckRequest(service="missing"))
    assert next(unknown).status == STATUS.SERVICE_UNKNOWN
    unknown.cancel()


def test_python_functions_take_bytes_json_and_optional_inputs(stub):
    def result(name, **inputs):
        return outputs(stub.ModelInfer(request(name, **inputs), metadata=KEY))["result"].item()

    assert result("code.repeat", data=text(b"\xff")) == b"\xff\xff"
    assert result("code.repeat", data=text(b"ab"), times=np.int64([3])) == b"ababab"
    assert json.loads(result("code.keys", value=text('{"b": 1, "a": 2}'))) == {"keys": ["a", "b"]}
    metadata = [*KEY, ("x-request-id", "failed-1")]
    code, details = refusal(stub.ModelInfer, request("code.broken"), metadata=metadata)
    assert code == "INTERNAL" and "failed-1" in details and "secret" not in details


def test_a_seed_repeats_the_draws_of_http(stub, server):
    def draw(parameters):
        message = request("noise", parameters, x=np.zeros((1, 4), np.float32))
        return outputs(stub.ModelInfer(message, metadata=KEY))["y"]

    body = {"inputs": [[0] * 4], "seed": 7}
    expected = np.float32(server.post("/v1/models/noise:predict", body).json()["outputs"])
    for kind in ("int64_param", "uint64_param"):
        np.testing.assert_array_equal(draw({"seed": {kind: 7}}), expected)
    assert (draw(None) != expected).any()


def test_a_message_may_be_as_large_as_the_limit_and_a_reply_larger(stub, server):
    def of_size(size):
        message = request("code.repeat", data=text(bytes(size - 1000)), times=np.int64([9]))
        message.id = "x" * (size - message.ByteSize() - 3)
        assert message.ByteSize() == size
        return message

    reply = stub.ModelInfer(of_size(1 << 20), metadata=KEY)
    assert outputs(reply)["result"].item() == bytes(9 * ((1 << 20) - 1000))
    before = server.metric("jitserve_calls_total", function="repeat", outcome="invalid")
    for size, compression in (((1 << 20) + 1, None), (9 << 20, None), (9 << 20, "Gzip")):
        options = {"metadata": KEY, "compression": compression and grpc.Compression[compression]}
        code, details = refusal(stub.ModelInfer, of_size(size), **options)
        assert code == "RESOURCE_EXHAUSTED" and str(1 << 20) in details
    assert server.metric("jitserve_calls_total", function="repeat", outcome="invalid") > before


def test_a_full_queue_is_unavailable(stub, server):
    calls = []
    for gauge in ("jitserve_engines_busy", "jitserve_queue_depth"):
        calls.append(stub.ModelInfer.future(count_to(ENDLESS), metadata=KEY))
        wait_until(lambda gauge=gauge: server.metric(gauge, model="counter"))
    code, details = refusal(stub.ModelInfer, count_to(1), metadata=KEY)
    assert code == "UNAVAILABLE" and "overloaded" in details
    for call in calls:
        call.cancel()
    wait_until(lambda: not server.metric("jitserve_engines_busy", model="counter"))


def test_a_call_is_logged_and_continues_its_callers_trace(stub, server, spans):  # noqa: F811
    trace = "ef" * 16
    metadata = [*KEY, ("traceparent", f"00-{trace}-{'cd' * 8}-01"), ("x-request-id", "traced")]
    stub.ModelInfer(add(), metadata=metadata)
    line = json.loads(server.wait_for_log(r'(?m)^.*"traced".*\n')[0])
    assert (line["message"], line["status"]) == ("gRPC ModelInfer adder", "OK")

    def ours():
        return {span.name: span for span in spans if span.trace_id.hex() == trace}

    wait_until(lambda: ours().keys() == {"adder.forward", "queue", "compute"})
    attributes = {each.key: each.value.string_value for each in ours()["adder.forward"].attributes}
    assert (attributes["rpc.system.name"], attributes["rpc.response.status_code"]) == ("grpc", "OK")


def test_bench_takes_tls_and_a_key(server, authority):
    command = f"bench grpcs://{server.grpc_address} adder --rate 1 --duration 0.01 --warmup 0"
    for flags, code, words in (
        (f"--ca-cert {authority}/ca.pem --api-key one --timeout {PATIENCE}", 0, "rate 1/s"),
        (f"--ca-cert {authority}/ca.pem", 2, "has no API key"),
        ("--api-key one", 2, "CERTIFICATE_VERIFY_FAILED"),
    ):
        ran = CliRunner().invoke(app, f"{command} {flags}".split())
        assert ran.exit_code == code and words in ran.output


@pytest.fixture(scope="module")
def two_workers(root):
    flags = ("--grpc-port", 0, "--workers", 2, "--allow-python", "--grace", 600)
    with Server(root / "code", *flags, patient=[FOR_A_WORKER_TO_ACCEPT]) as running:
        yield running


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_channels_are_spread_and_outlive_a_worker(two_workers):
    def pid(stub):
        return outputs(stub.ModelInfer(request("code.pid"), timeout=PATIENCE))["result"].item()

    stubs = [stub_for(two_workers) for _ in range(8)]
    shares = Counter(map(pid, stubs))
    assert sorted(shares) == sorted(two_workers.workers) and min(shares.values()) >= 2
    for worker in shares:
        os.kill(worker, signal.SIGKILL)
    two_workers.wait_for_log("SIGKILL(?s:.*)SIGKILL")
    assert pid(stub_for(two_workers)) not in shares  # It has waited, and was not refused.
    wait_until(lambda: two_workers.log.count("is back") == 2)
    assert set(map(pid, stubs)) <= set(two_workers.workers)


@pytest.mark.slow
def test_stopping_answers_accepted_calls_and_ends_the_others(two_workers, tmp_path):
    idle = stub_for(two_workers)
    assert idle.ServerLive(pb.ServerLiveRequest()).live
    changes = health_pb2_grpc.HealthStub(channel_to(two_workers)).Watch(
        health_pb2.HealthCheckRequest(), timeout=PATIENCE
    )
    assert next(changes).status == STATUS.SERVING
    stub = stub_for(two_workers)
    call = stub.ModelInfer.future(request("code.wait_for", path=text(str(tmp_path / "go"))))
    wait_until(lambda: two_workers.metric("jitserve_engines_busy", function="wait_for"))
    two_workers.process.terminate()
    assert next(changes).status == STATUS.NOT_SERVING
    assert refusal(next, changes) == ("UNAVAILABLE", "the server is stopping.")
    (tmp_path / "go").touch()
    assert outputs(call.result(PATIENCE)) == {"result": True}
    assert two_workers.process.wait(PATIENCE) == 0
    assert "Traceback" not in two_workers.log
