"""The caller's side of a stream of events."""

import base64
import contextlib
import json
from collections.abc import AsyncGenerator, Generator
from typing import Any

import httpx
from httpx_sse import EventSource, ServerSentEvent

from jitserve.client.bodies import read_outputs
from jitserve.client.requests import Answer, error_of, reaching, understanding
from jitserve.wire import events
from jitserve.wire.signature import Parameter
from jitserve.wire.values import from_tensor
from jitserve_engines.errors import UnavailableError


class OpenStream:
    """Read it once, with or without asyncio as it was opened. Either way it closes the reply."""

    def __init__(self, response: httpx.Response, value: Parameter) -> None:
        self._response = response
        self._value = value
        self._is_whole = False

    def read(self, url: str) -> Generator[Any, None, None]:
        with reaching(url), contextlib.closing(self._response):
            for event in EventSource(self._response).iter_sse():
                yield from self._values(event)
        self._check_is_whole(url)

    async def aread(self, url: str) -> AsyncGenerator[Any, None]:
        with reaching(url):
            source = EventSource(self._response).aiter_sse()
            async with contextlib.aclosing(self._response), contextlib.aclosing(source):
                async for event in source:
                    for value in self._values(event):
                        yield value
        self._check_is_whole(url)

    def _values(self, event: ServerSentEvent) -> list[Any]:
        self._is_whole |= event.event == events.END
        if not event.data:
            return []
        with understanding("a function's stream"):
            reply = json.loads(event.data)
            if event.event != events.ERROR:
                tail = base64.b64decode(reply.get(events.BINARY_KEY, ""))
                return [from_tensor(self._value, read_outputs(reply, tail)[self._value.name])]
            error = error_of(Answer(reply["status"], {}, event.data.encode()))
        raise error

    def _check_is_whole(self, url: str) -> None:
        if not self._is_whole:
            raise UnavailableError(f"the stream from {url} was cut off before its end.")
