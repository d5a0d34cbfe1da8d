"""The ASGI handler in front of FastAPI. It serves inference itself, and guards the rest."""

import asyncio
from time import monotonic

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jitserve.api import request_ids
from jitserve.api.codecs.messages import Reply
from jitserve.api.exchange import Exchange
from jitserve.api.gateway import Gateway, log_request
from jitserve.api.inference_routes import Route, route_of_path
from jitserve.api.statuses import error_reply, message_reply

PROBES = ("/v2/health/live", "/v2/health/ready")


class Front:
    def __init__(self, gateway: Gateway, behind: ASGIApp) -> None:
        self._gateway = gateway
        self._behind = behind

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._behind(scope, receive, send)
            return
        headers = dict(scope["headers"])
        route = route_of_path(scope["path"], scope["query_string"])
        if route is not None and scope["method"] == "POST":
            await self._infer(route, headers, receive, send)
        else:
            await self._pass_on(scope, headers, receive, send, is_inference=route is not None)

    async def _infer(
        self, route: Route, headers: dict[bytes, bytes], receive: Receive, send: Send
    ) -> None:
        answer: asyncio.Future[Reply | None] = asyncio.get_running_loop().create_future()

        def settle(reply: Reply | None, _request_id: bytes = b"") -> None:
            if not answer.done():
                answer.set_result(reply)

        exchange = self._gateway.open(route, headers, settle)
        reading = asyncio.create_task(_read(exchange, receive))
        reading.add_done_callback(lambda _: settle(None))
        if answer.done():  # Reading would invite a client that is waiting for "100 Continue".
            reading.cancel()
        try:
            reply = await answer
        finally:
            reading.cancel()
            exchange.abandon()
        if reply is not None:
            await _send(send, reply, exchange.id)

    async def _pass_on(
        self,
        scope: Scope,
        headers: dict[bytes, bytes],
        receive: Receive,
        send: Send,
        is_inference: bool,
    ) -> None:
        started, status = monotonic(), 0
        method, path = scope["method"], scope["path"]
        request_id = request_ids.request_id(headers.get(request_ids.HEADER))

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (request_ids.HEADER, request_id)]
            await send(message)

        try:
            if path.rstrip("/") not in PROBES:
                reads_only = method in ("GET", "HEAD")
                self._gateway.access.check(headers.get(b"authorization"), reads_only)
            if is_inference:
                reply = message_reply(405, f"got {method}, expected POST.", ((b"allow", b"POST"),))
                await _send(send_with_id, reply)
            else:
                await self._behind(_as_routed(scope), receive, send_with_id)
        except Exception as error:
            reply = error_reply(error, request_id)
            if not status:
                await _send(send_with_id, reply)
        if self._gateway.settings.access_log:
            log_request(method, path, status, monotonic() - started, request_id)


def _as_routed(scope: Scope) -> Scope:
    """Routes answer HEAD as they do GET, and take a closing slash without a redirect."""
    method = "GET" if scope["method"] == "HEAD" else scope["method"]
    return {**scope, "method": method, "path": scope["path"].rstrip("/") or "/"}


async def _read(exchange: Exchange, receive: Receive) -> None:
    """Returns when the caller has gone."""
    while (message := await receive())["type"] == "http.request":
        exchange.feed(message.get("body", b""))
        if not message.get("more_body"):
            exchange.end()


async def _send(send: Send, reply: Reply, request_id: bytes | None = None) -> None:
    headers = [*reply.headers, (b"content-length", b"%d" % len(reply.body))]
    if request_id is not None:
        headers.append((request_ids.HEADER, request_id))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
