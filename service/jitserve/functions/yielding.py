"""Takes the values of a function that yields: to its caller one by one, or into a list."""

import asyncio
import copy
from collections.abc import AsyncIterable, Iterable
from concurrent.futures import Future
from typing import Any

from jitserve.functions.definition import Definition
from jitserve.functions.errors import ended
from jitserve.functions.frame import Frame
from jitserve.wire.values import JsonText, count_bytes
from jitserve_engines.errors import TooLargeError

_BYTES_AN_ITEM = 64  # What Python needs for it, beside its contents.


class Yielded:
    """For one call. However that ends, the generator is closed, so its `finally` runs."""

    def __init__(self, definition: Definition, frame: Frame) -> None:
        self._definition = definition
        self._frame = frame
        self._is_for_json = frame.order.given is None and _is_json(definition, frame)
        self._items: list[Any] = []
        self._nbytes = 0

    def drain(self, values: Iterable[Any]) -> Any:
        """Returns the list, or None if the values were sent."""
        try:
            for value in values:
                if self._frame.has_ended:
                    raise ended()
                if (sent := self._take(value, waits=True)) is not None:
                    sent.result()
        finally:
            if hasattr(values, "close"):
                values.close()
        return self._result()

    async def drain_async(self, values: AsyncIterable[Any]) -> Any:
        """All in one task, since a timeout or a task group in it may span several values."""
        try:
            async for value in values:
                has_ended = self._frame.has_ended
                sent = self._take(value, waits=False)
                # Either way others get a turn, and a cancellation arrives before the clean-up.
                await (asyncio.sleep(0) if sent is None else asyncio.wrap_future(sent))
                if has_ended:
                    raise ended()
        finally:
            if hasattr(values, "aclose"):
                await values.aclose()
        return self._result()

    def _take(self, value: Any, waits: bool) -> Future[Any] | None:
        """It is copied or written now, since the generator may go on to change it."""
        value = self._definition.check_result(value)
        if self._frame.order.list_bytes is None:
            return self._frame.send_value(JsonText.of(value) if self._is_for_json else value, waits)
        for item in value if self._definition.signature.yields_parts else [value]:
            self._keep(JsonText.of(item) if self._is_for_json else copy.deepcopy(item))
        return None

    def _keep(self, item: Any) -> None:
        self._items.append(item)
        self._nbytes += _BYTES_AN_ITEM + count_bytes(item)
        if self._nbytes > (most := self._frame.order.list_bytes or 0):
            raise TooLargeError(
                f"'{self._definition.label}' has yielded over {most} bytes, more than --max-memory "
                "leaves for one list. Read it as a stream, with 'Accept: text/event-stream'."
            )

    def _result(self) -> Any:
        if self._frame.order.list_bytes is None:
            return None
        if not self._is_for_json:
            return self._items
        return JsonText(b"[%b]" % b",".join([item.text for item in self._items]), len(self._items))


def _is_json(definition: Definition, frame: Frame) -> bool:
    signature = definition.signature
    sent = signature.yields if frame.order.list_bytes is None else signature.results[0]
    return sent is not None and sent.kind == "json"
