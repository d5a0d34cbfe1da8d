"""One call of any method: its stream, its id, and how it is answered."""

from collections.abc import Sequence

from jitserve.core import request_ids
from jitserve.core.routing import VERSION_HEADER
from jitserve.transports.grpc.statuses import UnimplementedError
from jitserve.wire.datatypes import Buffer
from jitserve.wire.grpc import headers
from jitserve.wire.grpc.calls import CONTENT_TYPE, Code, status_fields
from jitserve.wire.grpc.frames import Reason
from jitserve.wire.grpc.headers import Headers
from jitserve.wire.grpc.http2 import Http2, Stream
from jitserve.wire.quoting import quote
from jitserve_engines.errors import InputError

_ENCODINGS = (b"gzip", b"deflate")
_START = b"\x88" + headers.encode([(b"content-type", CONTENT_TYPE)])  # Entry 8 is status 200.
_ACCEPTED = headers.encode([(b"grpc-accept-encoding", b",".join((b"identity", *_ENCODINGS)))])
_OK = headers.encode([(b"grpc-status", b"0")])
_ID_NAME = b"\0" + headers.literal(request_ids.HEADER)


class Rpc(Stream):
    """After `start`, it gets `on_data` until `is_received`, and `on_reset` if its caller leaves."""

    __slots__ = ("_has_started", "_id_field", "connection", "headers", "is_over", "request_id")

    is_paced = False
    """Whether its client may send only so much more than it has passed to `allow_more`."""

    def __init__(self, connection: Http2, stream_id: int, fields: Headers) -> None:
        super().__init__(stream_id)
        self.connection = connection
        self.headers = fields
        self.request_id = request_ids.request_id(fields.get(request_ids.HEADER))
        self.is_over = False
        self._id_field = _ID_NAME + headers.literal(self.request_id.encode())
        self._has_started = False

    def start(self) -> None:
        raise NotImplementedError

    def wait(self) -> None:
        """Its request did not come whole with its headers."""
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        raise NotImplementedError

    def wind_down(self) -> None:
        """The server is stopping. A call that would not end by itself must end now."""

    def send(self, pieces: Sequence[Buffer], is_last: bool) -> None:
        """Messages, each behind its prefix."""
        if not self._has_started:
            self._has_started = True
            self.connection.send_headers(self, _START + self._id_field)
        self.is_over = is_last
        self.connection.send_data(self, pieces, _OK + self._id_field if is_last else None)

    def send_status(self, code: Code, details: str, version: str | None = None) -> None:
        """With no headers before it, the call counts as unanswered, and a client may retry it."""
        self.is_over = True
        start = b"" if self._has_started else _START + _ACCEPTED
        named = [] if version is None else [(VERSION_HEADER, version.encode())]
        trailers = start + headers.encode([*status_fields(code, details), *named]) + self._id_field
        self.connection.send_data(self, (), trailers)

    def count_unsent(self) -> int:
        return sum(map(len, self.unsent or ()))

    def drop(self) -> None:
        """Give up a reply that is not being read. Its client sees `RESOURCE_EXHAUSTED`."""
        self.connection.forget(self)
        self.connection.reset(self.id, Reason.ENHANCE_YOUR_CALM)
        self.on_reset(Reason.ENHANCE_YOUR_CALM)

    def check_encoding(self) -> None:
        """For a message that is marked as compressed."""
        encoding = self.headers.get(b"grpc-encoding", b"identity")
        if encoding == b"identity":
            raise InputError("the message is marked as compressed, but there is no grpc-encoding.")
        if encoding not in _ENCODINGS:
            name = quote(encoding.decode("latin-1"))
            raise UnimplementedError(f"grpc-encoding is {name}, expected gzip, deflate or none.")


def not_one_message() -> InputError:
    return InputError("this method takes exactly one whole message.")
