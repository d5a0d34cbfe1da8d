"""gRPC's reflection service, from which tools such as grpcurl learn the messages."""

from base64 import b64encode
from typing import Any

from google.protobuf.json_format import MessageToDict

from jitserve.transports.grpc.small_rpc import SmallRpc
from jitserve.transports.open_inference import Answer
from jitserve.wire.grpc.calls import Code
from jitserve.wire.grpc.messages import POOL, REFLECTIONS, SCHEMAS
from jitserve_engines.errors import UnavailableError

_MOST_UNREAD = 64


class Reflection(SmallRpc):
    is_stream = True

    def on_message(self, message: Any) -> None:
        if len(self.unsent or ()) > _MOST_UNREAD:
            raise UnavailableError("too many answers wait for this call to read them.")
        try:
            answer = _answer(message)
        except KeyError:
            error = {"error_code": int(Code.NOT_FOUND), "error_message": "not found"}
            answer = {"error_response": error}
        asked = {"valid_host": message.host, "original_request": MessageToDict(message)}
        self.answer(asked | answer, is_last=False)

    def wind_down(self) -> None:
        self.fail(UnavailableError("the server is stopping."))


def _answer(question: Any) -> Answer:
    """Raises `KeyError` for what there is not, which includes every extension."""
    if question.HasField("list_services"):
        services = [{"name": schema.full_name} for schema in SCHEMAS]
        return {"list_services_response": {"service": services}}
    if name := question.all_extension_numbers_of_type:
        POOL.FindMessageTypeByName(name)
        return {"all_extension_numbers_response": {"base_type_name": name}}
    if name := question.file_containing_symbol:
        file = _file_with(name)
    else:
        file = POOL.FindFileByName(question.file_by_filename)
    encoded = b64encode(file.serialized_pb).decode()
    return {"file_descriptor_response": {"file_descriptor_proto": [encoded]}}


def _file_with(symbol: str) -> Any:
    try:
        return POOL.FindFileContainingSymbol(symbol)
    except KeyError:
        return POOL.FindMethodByName(symbol).containing_service.file


METHODS: dict[bytes, type[SmallRpc]] = {
    schema.path("ServerReflectionInfo"): Reflection for schema in REFLECTIONS
}
