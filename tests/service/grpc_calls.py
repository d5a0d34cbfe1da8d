"""Calls over gRPC with Triton's own messages, which also checks our field numbers."""

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from jitserve.wire.datatypes import DATATYPES, DTYPES, from_bytes, to_bytes

OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # So that each channel has a connection of its own.
    ("grpc.enable_http_proxy", 0),
]


def channel_to(server):
    return grpc.insecure_channel(server.grpc_address, OPTIONS)


def stub_for(server):
    return GRPCInferenceServiceStub(channel_to(server))


def request(model, parameters=None, **inputs):
    message = pb.ModelInferRequest(model_name=model, parameters=parameters)
    for name, array in inputs.items():
        message.inputs.add(name=name, datatype=DATATYPES[array.dtype], shape=array.shape)
        message.raw_input_contents.append(bytes(to_bytes(array)))
    return message


def add(model="adder"):
    return request(model, x=np.float32([[1]]))


def count_to(n, parameters=None):
    return request("counter", parameters, n=np.array(n, np.int64))


def outputs(reply):
    return {
        each.name: from_bytes(each.name, memoryview(raw), DTYPES[each.datatype]).reshape(each.shape)
        for each, raw in zip(reply.outputs, reply.raw_output_contents, strict=True)
    }


def refusal(method, message, **options):
    """The name of the status, and its message."""
    with pytest.raises(grpc.RpcError) as caught:
        method(message, **options)
    return caught.value.code().name, caught.value.details()


def bearer(key):
    return [("authorization", f"Bearer {key}")]
