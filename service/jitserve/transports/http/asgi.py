"""Answers a request that is no inference, by way of the FastAPI app."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.types import ASGIApp
from starlette.types import Message as Event

from jitserve.transports.http.codecs.messages import Reply
from jitserve.transports.http.exchange import Respond
from jitserve.transports.http.inference_routes import path_text, split_url
from jitserve.transports.http.parsing import Message

MAX_BODY = 64 << 10

ReadBody = Callable[[], Awaitable[bytes]]
"""Gives the body, cut off one byte beyond `MAX_BODY`."""

_tasks: set[asyncio.Task[None]] = set()  # The loop holds them only weakly.


class TaskHandler:
    """Answers with a coroutine, which is cancelled if the caller leaves."""

    def __init__(
        self, answer: Callable[[ReadBody], Awaitable[tuple[Reply, str]]], respond: Respond
    ) -> None:
        self._answer = answer
        self._respond = respond
        self._body = b""
        self._has_arrived = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self, body: bytes | None) -> None:
        if body is not None:
            self.feed(body)
            self.end()
        self._task = asyncio.create_task(self._run())
        _tasks.add(self._task)
        self._task.add_done_callback(_tasks.discard)

    def feed(self, chunk: bytes) -> None:
        self._body += chunk[: MAX_BODY + 1 - len(self._body)]
        if len(self._body) > MAX_BODY:
            self.end()

    def end(self) -> None:
        self._has_arrived.set()

    def room(self) -> None:
        return None

    def received(self, count: int) -> None:
        raise NotImplementedError  # It offers no room.

    def abandon(self) -> None:
        task, self._task = self._task, None
        if task is not None:
            task.cancel()

    async def _run(self) -> None:
        reply, request_id = await self._answer(self._read_body)
        task, self._task = self._task, None
        if task is not None:
            self._respond(reply, request_id)

    async def _read_body(self) -> bytes:
        await self._has_arrived.wait()
        return self._body


async def call_app(app: ASGIApp, message: Message, read_body: ReadBody) -> Reply:
    """Routes answer HEAD as they do GET, and take a closing slash without a redirect."""
    raw_path, query = split_url(message.url)
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "method": "GET" if message.method == b"HEAD" else message.method.decode(),
        "path": path_text(raw_path).rstrip("/") or "/",
        "raw_path": raw_path,
        "query_string": query,
        "headers": list(message.headers.items()),
    }
    events: list[Event] = []

    async def receive() -> Event:
        return {"type": "http.request", "body": await read_body()}

    async def send(event: Event) -> None:
        events.append(event)

    await app(scope, receive, send)
    start, *parts = events
    headers = tuple((name, value) for name, value in start["headers"] if name != b"content-length")
    return Reply(start["status"], b"".join(part.get("body", b"") for part in parts), headers)
