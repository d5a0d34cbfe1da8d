"""The replies of `ModelStreamInfer`, each of which holds one of `ModelInfer` or an error."""

from collections.abc import Sequence

from jitserve.transports.grpc import codec
from jitserve.wire.datatypes import Buffer
from jitserve.wire.grpc import fields
from jitserve.wire.grpc.calls import PREFIX, prefixed
from jitserve.wire.grpc.messages import INFERENCE, classes_of

METHOD = "ModelStreamInfer"
PATH = INFERENCE.path(METHOD)

_Response, _StreamResponse = classes_of(codec.PATH)[1], classes_of(PATH)[1]
_ID, _INFER_RESPONSE = fields.tag_of(3), fields.tag_of(2)
_FINAL = {
    is_final: {"triton_final_response": {"bool_param": is_final}} for is_final in (False, True)
}
_FINAL_FIELD = {key: _Response(parameters=each).SerializeToString() for key, each in _FINAL.items()}


def wrapped(reply: Sequence[Buffer], is_final: bool) -> list[Buffer]:
    """`reply` is from `codec.encode`."""
    pieces = [*reply[1:], _FINAL_FIELD[is_final]]
    size = sum(map(len, pieces))
    start = fields.start_of_field(_INFER_RESPONSE, size)
    return [PREFIX.pack(False, len(start) + size) + start, *pieces]


def failure(model: str, call_id: str, message: str) -> list[Buffer]:
    reply = _Response(model_name=model, id=call_id, parameters=_FINAL[True])
    # A client takes an empty message for success.
    whole = _StreamResponse(error_message=message or "it failed.", infer_response=reply)
    return [prefixed(whole.SerializeToString())]


def id_at_start(start: bytes) -> str:
    """For a request that may be refused before all of it has arrived."""
    try:
        found = (start[value:end] for tag, _, value, end in fields.walk(start) if tag == _ID)
        return next(found, b"").decode()
    except ValueError:
        return ""
