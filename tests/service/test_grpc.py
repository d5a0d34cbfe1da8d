"""The protocol over gRPC, as tritonclient and grpcio see it."""

import asyncio
import json
import subprocess
import sys

import grpc
import httpx
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from tritonclient.grpc import service_pb2 as pb

from jitserve.settings import Settings
from jitserve.wire.datatypes import DTYPES
from jitserve.wire.grpc import calls, messages
from tests.onnx_models import ENDLESS
from tests.service.grpc_calls import (
    add,
    channel_to,
    count_to,
    outputs,
    refusal,
    request,
    stub_for,
)
from tests.serving import wait_until

TYPED = {
    "bool_contents": ["BOOL"],
    "int_contents": ["INT8", "INT16", "INT32"],
    "int64_contents": ["INT64"],
    "uint_contents": ["UINT8", "UINT16", "UINT32"],
    "uint64_contents": ["UINT64"],
    "fp32_contents": ["FP32"],
    "fp64_contents": ["FP64"],
    "bytes_contents": ["BYTES"],
}


@pytest.fixture(scope="module")
def stub(shared_server):
    return stub_for(shared_server)


@pytest.fixture(scope="module")
def client(shared_server):
    with triton.InferenceServerClient(shared_server.grpc_address) as client:
        yield client


def extremes(datatype):
    dtype = DTYPES[datatype]
    if dtype.kind == "O":
        return np.array([[b"", "模型".encode()]], object)
    if dtype.kind in "iu":
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max]], dtype)
    return np.array([[0, -1.5]]).astype(dtype)


def typed(datatype, field, values, shape):
    tensor = {"name": "x", "datatype": datatype, "shape": shape, "contents": {field: values}}
    return pb.ModelInferRequest(model_name=f"echo.{datatype}", inputs=[tensor])


def triton_input(name, array, datatype="FP32"):
    return triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array)


@pytest.mark.parametrize("datatype", DTYPES)
def test_raw_contents_of_every_datatype_come_back(stub, datatype):
    for x in (extremes(datatype), extremes(datatype)[:0]):
        y = outputs(stub.ModelInfer(request(f"echo.{datatype}", x=x)))["y"]
        assert (y.dtype, y.shape, y.tolist()) == (x.dtype, x.shape, x.tolist())


@pytest.mark.parametrize(("field", "datatype"), [(f, d) for f in TYPED for d in TYPED[f]])
def test_typed_contents_come_back_raw(stub, field, datatype):
    for x in (extremes(datatype), extremes(datatype)[:0]):
        y = outputs(stub.ModelInfer(typed(datatype, field, x.ravel().tolist(), x.shape)))["y"]
        assert (y.dtype, y.shape, y.tolist()) == (x.dtype, x.shape, x.tolist())


@pytest.mark.parametrize("columns", [5_000, 100_000, 1_500_001])
def test_large_messages_come_back_whole(stub, columns):
    x = np.arange(columns, dtype=np.float32)[None]
    small = [stub.ModelInfer.future(add()) for _ in range(3)]
    for message in (request("echo.FP32", x=x), typed("FP32", "fp32_contents", x[0], x.shape)):
        np.testing.assert_array_equal(outputs(stub.ModelInfer(message))["y"], x)
    assert [outputs(each.result())["y"].item() for each in small] == [2, 2, 2]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tritonclient_gets_what_http_gets(client, shared_server, compression):
    x = np.tile(np.arange(8, dtype=np.float32), (64, 1))
    [expected] = shared_server.call("multi_combined", "infer", x)
    reply = client.infer(
        "multi_combined.infer",
        [triton_input("x", x)],
        model_version="1",
        request_id="模型 7",
        compression_algorithm=compression,
    )
    message = reply.get_response()
    assert (message.model_name, message.model_version) == ("multi_combined.infer", "1")
    assert message.id == "模型 7"
    np.testing.assert_allclose(reply.as_numpy(message.outputs[0].name), expected, 1e-6)


def test_calls_that_share_a_connection_each_get_their_own_answer(shared_server):
    async def run():
        async with triton_aio.InferenceServerClient(shared_server.grpc_address) as client:
            inputs = ([triton_input("x", np.float32([[n]]))] for n in range(200))
            return await asyncio.gather(*(client.infer("my 模型.v2", each) for each in inputs))

    assert [reply.as_numpy("y").item() for reply in asyncio.run(run())] == list(range(2, 202))


def test_outputs_come_as_chosen(stub):
    message = request("lookup", ids=np.int64([[3]]))
    assert list(outputs(stub.ModelInfer(message))) == ["values", "same"]
    message.outputs.add(name="same")
    assert outputs(stub.ModelInfer(message)) == {"same": [[3]]}
    message.outputs.add(name="values")
    assert list(outputs(stub.ModelInfer(message)).items()) == [("same", [[3]]), ("values", [[30]])]


def changed(change, message=None):
    change(message := message or add())
    return message


def test_mistakes_get_their_status_and_reason(stub):
    one, text = {"int64_param": 1}, {"string_param": "soon"}
    x = np.float32([[1]])
    invalid = {
        "input 'x' is missing": request("adder"),
        "there is no input 'z'": request("adder", z=x),
        "expected 'FP32'": request("adder", x=np.int64([[1]])),
        "expected [-1, -1]": request("adder", x=x[0]),
        "given twice": changed(lambda m: m.inputs.add(name="x")),
        "1 inputs and 2 'raw": changed(lambda m: m.raw_input_contents.append(b"")),
        "needs 1": changed(lambda m: m.ClearField("raw_input_contents")),
        "both 'contents' and raw": changed(lambda m: m.inputs[0].contents.fp32_contents.append(1)),
        "list of sizes": typed("FP32", "fp32_contents", [1], [-1, 1]),
        "expected 'fp32_contents'": typed("FP32", "fp64_contents", [1], [1, 1]),
        "expected 'raw_input_contents' for FP16": typed("FP16", "fp32_contents", [1], [1, 1]),
        "128": typed("INT8", "int_contents", [128], [1, 1]),
        "65536": typed("UINT16", "uint_contents", [65536], [1, 1]),
        "there is no output 'z'": changed(lambda m: m.outputs.add(name="z")),
        "does not offer": changed(
            lambda m: m.outputs.add(name="y", parameters={"classification": one})
        ),
        "'timeout' is 'soon'": request("adder", {"timeout": text}, x=x),
        "'seed' is 'soon'": request("adder", {"seed": text}, x=x),
    }
    for reason, message in invalid.items():
        code, details = refusal(stub.ModelInfer, message)
        assert code == "INVALID_ARGUMENT" and reason in details, details
    missing = {
        "my 模型.v2": add("missing 100%"),
        "no function 'z'": add("adder.z"),
        "version '9'": changed(lambda m: setattr(m, "model_version", "9")),
        "no model ''": pb.ModelInferRequest(),
        "no model 'mmm": add("m" * 100_000),
    }
    for reason, message in missing.items():
        code, details = refusal(stub.ModelInfer, message)
        assert code == "NOT_FOUND" and reason in details, details


def test_what_is_no_such_message_or_method_is_refused(shared_server):
    channel = channel_to(shared_server)
    infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    cut_off = request("adder", x=np.zeros((1, 9999), np.float32)).SerializeToString()[:-1]
    for data in (b"\xff\xff", b"\x0a\x01\xff", b"\xff" * 99_999, cut_off):
        assert refusal(infer, data)[0] == "INVALID_ARGUMENT"
    assert refusal(infer, b"\x2a\x00" * 99_999)[0] == "RESOURCE_EXHAUSTED"  # Empty inputs.
    several = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
    for count in (0, 2):
        assert "exactly one" in refusal(several, iter([add().SerializeToString()] * count))[1]
    other = channel.unary_unary("/inference.GRPCInferenceService/TraceSetting")
    assert refusal(other, b"")[0] == "UNIMPLEMENTED"
    reply = httpx.get(f"http://{shared_server.grpc_address}/v2", trust_env=False)
    assert reply.status_code == 400 and "speaks gRPC" in reply.json()["error"]


def test_the_last_name_in_a_message_counts_as_protobuf_has_it(shared_server):
    data = request("adder", x=np.ones((1, 99_999), np.float32)).SerializeToString()
    data += pb.ModelInferRequest(model_name="my 模型.v2").SerializeToString()
    infer = channel_to(shared_server).unary_unary("/inference.GRPCInferenceService/ModelInfer")
    assert (outputs(pb.ModelInferResponse.FromString(infer(data)))["y"] == 3).all()


def test_a_long_reason_fits_a_clients_limit_on_metadata():
    fields = dict(calls.status_fields(calls.Code.INTERNAL, "模" * 9999))
    assert len(fields[b"grpc-message"]) < 7000
    assert calls.status_of(fields) == (calls.Code.INTERNAL, "模" * 666 + "...")


def test_descriptions_are_those_of_http(client, shared_server):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata(as_json=True) == shared_server.get("/v2").json()
    name = "multi_combined.infer"
    assert client.is_model_ready(name) and client.is_model_ready(name, "1")
    assert not client.is_model_ready("missing") and not client.is_model_ready(name, "9")
    over_http, path = shared_server.get, f"/v2/models/{name}"
    expected = over_http(path).json()
    data = client.get_model_metadata(name).SerializeToString()  # Triton's has no `properties`.
    metadata = messages.classes_of(messages.INFERENCE.path("ModelMetadata"))[1].FromString(data)
    assert dict(metadata.properties) == expected["properties"]
    assert "infer" in json.loads(metadata.properties["jitserve.functions"])
    config = over_http(f"{path}/config").json()
    assert client.get_model_config(name).config == triton.model_config_pb2.ModelConfig(**config)
    assert (metadata.name, list(metadata.inputs[0].shape)) == (name, [-1, 8])
    client.infer(name, [triton_input("x", np.ones((3, 8), np.float32))])
    [got], [wanted] = (
        client.get_inference_statistics(name).model_stats,
        over_http(f"{path}/stats").json()["model_stats"],
    )
    assert abs(got.last_inference - wanted["last_inference"]) < 1000 and got.inference_count >= 3
    assert got == pb.ModelStatistics(**wanted | {"last_inference": got.last_inference})
    assert len(client.get_inference_statistics().model_stats) > 10
    index = shared_server.post("/v2/repository/index").json()
    assert client.get_model_repository_index() == pb.RepositoryIndexResponse(models=index)


def test_our_messages_have_tritons_fields():
    theirs = pb.DESCRIPTOR.pool

    def facts(field):
        kind = field.message_type or field.enum_type
        return field.number, field.type, field.is_repeated, kind and kind.full_name

    for name in messages.INFERENCE.messages:
        known = theirs.FindMessageTypeByName(f"inference.{name}").fields_by_name
        for field in messages.POOL.FindMessageTypeByName(f"inference.{name}").fields:
            assert field.name == "properties" or facts(field) == facts(known[field.name])
    for name, values in messages.INFERENCE.enums.items():
        known = theirs.FindEnumTypeByName(f"inference.{name}").values
        assert list(enumerate(values.split())) == [(each.number, each.name) for each in known]


def test_triton_can_be_imported_after_us():
    code = "import jitserve.wire.grpc.messages, tritonclient.grpc, grpc_health.v1.health_pb2"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_deadlines_and_cancelling_stop_the_run(stub, shared_server):
    def counted(outcome):
        return shared_server.metric("jitserve_calls_total", model="counter", outcome=outcome)

    def running():
        return shared_server.metric("jitserve_engines_busy", model="counter")

    timeouts, cancelled = counted("timeout"), counted("cancelled")
    for message, options in (
        (count_to(ENDLESS), {"timeout": 0.5}),
        (count_to(ENDLESS), {"metadata": [("x-request-timeout", "0.05")]}),
        (count_to(ENDLESS, {"timeout": {"int64_param": 50_000}}), {}),
    ):
        assert refusal(stub.ModelInfer, message, **options)[0] == "DEADLINE_EXCEEDED"
    wait_until(lambda: counted("timeout") + counted("cancelled") == timeouts + cancelled + 3)
    assert counted("timeout") >= timeouts + 2  # A busy machine may deliver the first one late.
    wait_until(lambda: not running())
    cancelled = counted("cancelled")
    call = stub.ModelInfer.future(count_to(ENDLESS))
    wait_until(running)
    call.cancel()
    wait_until(lambda: not running() and counted("cancelled") == cancelled + 1)
    assert outputs(stub.ModelInfer(count_to(3), timeout=60)) == {"count": 3}


def test_each_reply_has_a_request_id(stub):
    _, call = stub.ModelInfer.with_call(add(), metadata=[("x-request-id", "mine")])
    assert (
        dict(call.initial_metadata()) == dict(call.trailing_metadata()) == {"x-request-id": "mine"}
    )
    ids = set()
    for message in (add(), add(), add("missing")):
        ids.add(dict(stub.ModelInfer.future(message).trailing_metadata())["x-request-id"])
    assert len(ids) == 3


def test_metadata_means_the_same_while_the_header_table_turns_over(stub):
    for n in range(300):
        given = f"{n % 7}-{n // 50}"
        metadata = [("x-request-id", given), ("filler", "x" * (n % 3 * 700))]
        _, call = stub.ServerLive.with_call(
            pb.ServerLiveRequest(), metadata=metadata, timeout=n + 60
        )
        assert dict(call.trailing_metadata())["x-request-id"] == given
    assert stub.ServerLive(pb.ServerLiveRequest(), metadata=[("long", "x" * 50_000)]).live


def test_standard_health_knows_the_server_and_its_models(shared_server):
    check = health_pb2_grpc.HealthStub(channel_to(shared_server)).Check
    for service in ("", "inference.GRPCInferenceService", "adder", "echo.FP16"):
        reply = check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == reply.SERVING
    code, details = refusal(check, health_pb2.HealthCheckRequest(service="missing"))
    assert code == "NOT_FOUND" and "adder" not in details


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_every_service(shared_server, version):
    ask = channel_to(shared_server).stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )
    questions = [
        {"list_services": ""},
        {"file_containing_symbol": "inference.GRPCInferenceService.ModelInfer"},
        {"file_containing_symbol": "grpc.health.v1.Health"},
        {"file_by_filename": "missing.proto"},
    ]
    listed, *files, missing = ask(reflection_pb2.ServerReflectionRequest(**q) for q in questions)
    names = {service.name for service in listed.list_services_response.service}
    assert f"grpc.reflection.{version}.ServerReflection" in names
    for answer in files:
        [data] = answer.file_descriptor_response.file_descriptor_proto
        file = descriptor_pb2.FileDescriptorProto.FromString(data)
        assert f"{file.package}.{file.service[0].name}" in names
    assert missing.error_response.error_code == grpc.StatusCode.NOT_FOUND.value[0]


def test_a_kubernetes_service_link_does_not_turn_grpc_on(monkeypatch):
    monkeypatch.setenv("JITSERVE_GRPC_PORT", "tcp://10.0.0.1:8001")
    assert Settings().grpc_port is None
