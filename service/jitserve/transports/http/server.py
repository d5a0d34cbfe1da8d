"""The HTTP transport of one worker: who answers which request, and how it stops."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from time import monotonic

from jitserve.core import request_ids
from jitserve.core.dispatcher import Dispatcher
from jitserve.telemetry.access_log import log_access
from jitserve.transports.http.api import make_api
from jitserve.transports.http.api_exchange import ApiExchange
from jitserve.transports.http.asgi import ReadBody, TaskHandler, call_app
from jitserve.transports.http.codecs.messages import Headers, Reply
from jitserve.transports.http.connection import Connection, Handler
from jitserve.transports.http.cors import Cors
from jitserve.transports.http.exchange import Exchange, Respond
from jitserve.transports.http.inference_routes import path_text, route_of, split_url
from jitserve.transports.http.outbox import Outbox
from jitserve.transports.http.parsing import Message
from jitserve.transports.http.routes.console import is_console
from jitserve.transports.http.statuses import error_reply, message_reply
from jitserve.transports.http.template_exchange import TemplateExchange
from jitserve.transports.offload import Offload

_PROBES = ("/v2/health/live", "/v2/health/ready")
_POLL_SECONDS = 0.02
_GOODBYE_SECONDS = 0.5  # Closing TLS waits for the client to close too, which an idle one does not.


class HttpTransport:
    def __init__(self, dispatcher: Dispatcher, cores: int) -> None:
        settings = dispatcher.settings
        self.idle_timeout = settings.idle_timeout
        self.unread = dispatcher.memory.unread
        self.outbox = Outbox()
        self._dispatcher = dispatcher
        self._offload = Offload(cores, settings.max_body, settings.scratch_idle)
        dispatcher.memory.on_shortage.append(self._offload.give_back)
        self._api = make_api(dispatcher)
        self._cors = Cors(settings.cors_origins) if settings.cors_origins else None
        self.connections: set[Connection] = set()

    @property
    def keeps_alive(self) -> bool:
        return not self._dispatcher.catalog.stopping

    async def start(self) -> None:
        """FastAPI prepares its routes on the first request, which a probe should not be."""

        async def no_body() -> bytes:
            return b""

        await call_app(self._api, Message(b"GET", _PROBES[1].encode(), {}, False), no_body)

    def connection(self, on_close: Callable[[], None]) -> Connection:
        return Connection(self, on_close)

    def ask_to_reconnect(self, count: int) -> None:
        for connection in islice(self.connections, count):
            connection.keeps_alive = False

    async def drain(self) -> None:
        for connection in list(self.connections):
            connection.close_when_answered()
        while any(connection.is_open for connection in self.connections):
            await asyncio.sleep(_POLL_SECONDS)
        last_moment = monotonic() + _GOODBYE_SECONDS
        while self.connections and monotonic() < last_moment:
            await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        self._offload.close()

    def handler(self, message: Message, respond: Respond) -> Handler:
        if self._cors is not None and (origin := message.headers.get(b"origin")) is not None:
            respond = partial(_respond_with, self._cors.headers_for(origin), respond)
        if message.method == b"POST" and (route := route_of(message.url)) is not None:
            exchange = Exchange if route.api is None else ApiExchange
            if route.has_templates:
                exchange = TemplateExchange
            return exchange(self._dispatcher, self._offload, route, message.headers, respond)
        return TaskHandler(partial(self._answer, message), respond)

    async def _answer(self, message: Message, read_body: ReadBody) -> tuple[Reply, str]:
        started_at, path = monotonic(), path_text(split_url(message.url)[0])
        request_id = request_ids.request_id(message.headers.get(request_ids.HEADER))
        try:
            reply = await self._route(message, path, read_body)
        except Exception as error:
            reply = error_reply(error, request_id)
        if self._dispatcher.settings.access_log:
            seconds = monotonic() - started_at
            log_access(message.method.decode(), path, reply.status, seconds, request_id)
        return reply, request_id

    async def _route(self, message: Message, path: str, read_body: ReadBody) -> Reply:
        method, headers = message.method.decode(), message.headers
        is_preflight = {b"origin", b"access-control-request-method"} <= headers.keys()
        if self._cors is not None and method == "OPTIONS" and is_preflight:
            return self._cors.preflight(headers)
        reads_only = method in ("GET", "HEAD")
        if path.rstrip("/") not in _PROBES and not (reads_only and is_console(path, headers)):
            self._dispatcher.check_key(headers.get(b"authorization"), reads_only)
        if route_of(message.url) is not None:
            return message_reply(405, f"got {method}, expected POST.", ((b"allow", b"POST"),))
        return await call_app(self._api, message, read_body)


def _respond_with(headers: Headers, respond: Respond, reply: Reply, request_id: str) -> None:
    respond(replace(reply, headers=reply.headers + headers), request_id)
