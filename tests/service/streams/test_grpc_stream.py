"""`ModelStreamInfer`, through Triton's own client."""

import contextlib
import queue
import signal
from itertools import product

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

from tests import onnx_models
from tests.service.functions.folders import post
from tests.service.streams.watching import await_closing, await_standstill
from tests.service.test_sequences import await_metric, raw_step
from tests.serving import PATIENCE, Server, wait_until

KEY = {"authorization": "Bearer key"}


def tensors(**values):
    arrays = {
        name: np.array([value], object) if isinstance(value, str | bytes) else np.atleast_1d(value)
        for name, value in values.items()
    }
    return [
        triton.InferInput(name, each.shape, np_to_triton_dtype(each.dtype)).set_data_from_numpy(
            each
        )
        for name, each in arrays.items()
    ]


@contextlib.contextmanager
def stream(server, headers=KEY, **options):
    """Gives ways to send and to receive. A reply is its id, its values and whether it is final."""
    replies = queue.Queue()

    def receive():
        result, error = replies.get(timeout=PATIENCE)
        if error is not None:
            return str(error)
        reply = result.get_response()
        values = [result.as_numpy(each.name).ravel().tolist() for each in reply.outputs]
        return reply.id, *values, reply.parameters["triton_final_response"].bool_param

    with triton.InferenceServerClient(server.grpc_address) as client:
        client.start_stream(
            lambda result, error: replies.put((result, error)), None, headers, **options
        )
        try:
            yield client.async_stream_infer, receive
        except BaseException:
            client.stop_stream(cancel_requests=True)
            raise
    assert replies.empty()


def row(*values):
    return np.array([values], np.float32)


def test_each_value_is_a_reply_and_an_empty_one_may_follow(server):
    with stream(server) as (send, receive):
        send("s.count", tensors(n=2))
        send("s.acount", tensors(n=1), request_id="a", enable_empty_final_response=True)
        replies = sorted((receive() for _ in range(4)), key=lambda reply: reply[0])
    assert replies == [("", [0], False), ("", [1], False), ("a", [0], False), ("a", True)]


def test_replies_keep_their_order_and_an_error_does_not_end_the_stream(server):
    with stream(server) as (send, receive):
        send("s.gated", tensors(key="order"))
        send("adder", tensors(x=row(1)), request_id="quick")
        send("absent", tensors(x=np.zeros((1, 1 << 20), np.float32)))
        send("s.count", tensors(n=1, then="refuse"))
        send("s.size_of", tensors(data=bytes(3 << 20)))
        assert receive() == ("", [b"first"], False)
        post(server, "s.release", key="order")
        assert [receive(), receive()] == [("", [b"second"], False), ("quick", [2], True)]
        assert "absent" in receive()
        assert [receive(), receive()] == [("", [0], False), "that is enough."]
        assert receive() == ("", [3 << 20], True)


def test_a_stream_with_an_id_holds_up_no_other_request(server):
    with stream(server) as (send, receive):
        send("s.gated", tensors(key="beside"), request_id="long")
        assert receive() == ("long", [b"first"], False)
        send("s.release", tensors(key="beside"), request_id="short")
        assert {receive()[0], receive()[0]} == {"long", "short"}


@pytest.mark.parametrize(("compression", "steps"), [(None, 600), ("gzip", 100)])
def test_steps_that_are_sent_at_once_run_in_order(server, compression, steps):
    """600 are more than may wait in the server."""
    with stream(server, compression_algorithm=compression) as (send, receive):
        for n in range(steps):
            ends = {"sequence_start": n < 2, "sequence_end": n >= steps - 2}
            send("recorder", tensors(x=row(n)), sequence_id=1 + n % 2, **ends)
        for n in range(steps):
            assert receive() == ("", list(range(n % 2, n + 1, 2)), True)


def test_steps_wait_at_their_clients_rather_than_being_refused(server):
    """Together, the streams would start more of them than may wait in the server."""
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(stream(server)) for _ in range(10)]
        send, receive = streams.pop()
        zero = [triton.InferInput("n", [], "INT64").set_data_from_numpy(np.array(0))]
        send("slow", zero, sequence_id=1, sequence_start=True)
        assert receive() == ("", [101], True)
        with raw_step(server, "slow", 1, {"n": onnx_models.ENDLESS}):
            await_metric(server, "engines_busy", 1, model="slow")
            for (send, _), _ in product(streams, range(64)):
                send("slow", zero, sequence_id=1)
            wait_until(lambda: server.metric("jitserve_steps_waiting") >= 256)
        replies = [receive() for _, receive in streams for _ in range(64)]
    assert sorted(replies) == [("", [n], True) for n in range(102, 102 + 9 * 64)]


def test_a_large_step_is_not_overtaken(server):
    with stream(server) as (send, receive):
        send("recorder", tensors(x=np.ones((1, 1 << 19), "f4")), sequence_id=3, sequence_start=True)
        send("recorder", tensors(x=row(2)), sequence_id=3, sequence_end=True)
        assert (len(receive()[1]), receive()[1][-2:]) == (1 << 19, [1, 2])


def test_an_error_can_be_the_streams_status(server):
    with stream(server, KEY | {"triton_grpc_error": "true"}) as (send, receive):
        send("s.count", tensors(n=1, then="refuse"))
        assert receive() == ("", [0], False)
        assert "INVALID_ARGUMENT" in receive()
    with stream(server, {}) as (send, receive):
        assert "UNAUTHENTICATED" in receive()


def test_the_unary_call_gets_the_list_beside_a_stream(server):
    with triton.InferenceServerClient(server.grpc_address) as client:
        client.start_stream(lambda result, error: None, headers=KEY)
        client.async_stream_infer("s.count", tensors(n=1))
        assert client.get_model_config(
            "s.count", headers=KEY
        ).config.model_transaction_policy.decoupled
        assert client.infer("s.count", tensors(n=2), headers=KEY).as_numpy("result").tolist() == [
            0,
            1,
        ]
        large = client.infer("s.size_of", tensors(data=bytes(5 << 20)), headers=KEY)
        assert large.as_numpy("result") == [5 << 20]


def request(model, call_id, **values):
    message = service_pb2.ModelInferRequest(model_name=model, id=call_id)
    for each in tensors(**values):
        message.inputs.append(each._get_tensor())
        message.raw_input_contents.append(each._get_content())
    return message


@pytest.fixture
def open_stream(server):
    with grpc.insecure_channel(server.grpc_address, [("grpc.http2.bdp_probe", 0)]) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        yield lambda messages: stub.ModelStreamInfer(iter(messages), metadata=KEY.items())


def test_an_error_names_its_request(open_stream):
    (reply,) = open_stream([request("absent", "mine", x=np.zeros(1 << 20))])
    assert reply.infer_response.id == "mine" and "absent" in reply.error_message


def test_a_reader_holds_back_the_generator_and_its_own_requests(server, open_stream):
    sent = []

    def messages():
        yield request("s.endless", "", key="grpc", size=100_000)
        while len(sent) < 10_000:
            sent.append(None)
            yield request("s.size_of", "", data=bytes(100_000))

    call = open_stream(messages())
    made = await_standstill(server, "grpc")
    assert made < 100 and len(sent) < 200
    for _ in range(made + 5):
        assert len(next(call).infer_response.raw_output_contents[0]) == 100_004
    call.cancel()
    await_closing(server, "grpc")


@pytest.mark.slow
def test_an_open_stream_does_not_delay_a_stop(tmp_path):
    onnx_models.adder(tmp_path / "adder", 1)
    with Server(tmp_path, "--grpc-port", 0, "--grace", 600) as server, stream(server) as ways:
        send, receive = ways
        send("adder", tensors(x=row(1)))
        assert receive() == ("", [2], True)
        server.process.send_signal(signal.SIGTERM)
        assert "the server is stopping" in receive()
        assert server.process.wait(PATIENCE) == 0
