"""The gRPC transport of one worker: who answers which call, and how it stops."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import islice

from jitserve.core.dispatcher import Dispatcher
from jitserve.transports.grpc import codec, health, methods, reflection, stream_codec
from jitserve.transports.grpc.connection import Connection
from jitserve.transports.grpc.exchange import Exchange
from jitserve.transports.grpc.inference_stream import InferenceStream
from jitserve.transports.grpc.rpc import Rpc
from jitserve.transports.offload import Offload
from jitserve.wire.grpc.headers import Headers
from jitserve.wire.grpc.http2 import Http2
from jitserve.wire.grpc.messages import HEALTH

_POLL_SECONDS = 0.02


class GrpcTransport:
    def __init__(self, dispatcher: Dispatcher, cores: int) -> None:
        self.settings = dispatcher.settings
        self.connections: set[Connection] = set()
        self.unread = dispatcher.memory.unread
        self._dispatcher = dispatcher
        self._offload = Offload(cores, self.settings.max_body, self.settings.scratch_idle)
        dispatcher.memory.on_shortage.append(self._offload.give_back)
        self._methods: dict[bytes, Callable[[Dispatcher, Http2, int, Headers], Rpc]] = {
            codec.PATH: partial(Exchange, self._offload),
            stream_codec.PATH: partial(InferenceStream, self._offload),
            HEALTH.path("Check"): health.Check,
            HEALTH.path("Watch"): partial(health.Watch, health.Watchers(dispatcher.catalog)),
            **methods.METHODS,
            **reflection.METHODS,
        }

    async def start(self) -> None:
        pass

    def connection(self, on_close: Callable[[], None]) -> Connection:
        return Connection(self, on_close)

    def ask_to_reconnect(self, count: int) -> None:
        for connection in islice(self.connections, count):
            connection.leave()

    async def drain(self) -> None:
        """Clients hear of it only now. During the drain delay they could land here again."""
        while self.connections:
            for connection in list(self.connections):
                connection.leave()
                for call in connection.calls:
                    if not call.is_over:
                        call.wind_down()
            await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        for connection in self.connections:
            connection.flush()
        self._offload.close()

    def call(self, connection: Http2, stream_id: int, fields: Headers) -> Rpc:
        kind = self._methods.get(fields.get(b":path", b""), methods.Unknown)
        return kind(self._dispatcher, connection, stream_id, fields)
