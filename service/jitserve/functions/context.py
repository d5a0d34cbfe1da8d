"""What a Python function can ask of the server."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterable
from concurrent.futures import Future
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from jitserve.functions.frame import Frame
from jitserve.wire.signature import Signature, attribute_named
from jitserve_engines.tensors.feeding import Arguments
from jitserve_engines.tensors.signature import AttributeValue


class Context:
    """Given to each parameter that has this type. It is good for one call, on any thread.

    Functions are named `model.function`, or just `function` within the same model. A call raises
    `InputError` if its inputs do not fit, `CallError` for an unknown name or a cycle, and
    `DeadlineError` once the request has ended.
    """

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._home = frame.home

    def call(self, name: str, /, *arrays: Any, **named: Any) -> list[Any]:
        """A saved function's outputs in order, or a list with a Python function's result."""
        peer = self._frame.find(name, waits=True).result()
        return self._frame.start_calls(name, peer, [(arrays, named)], waits=True).result()[0]

    async def acall(self, name: str, /, *arrays: Any, **named: Any) -> list[Any]:
        """`call` for async functions."""
        peer = await _awaited(self._frame.find(name, waits=False))
        started = self._frame.start_calls(name, peer, [(arrays, named)], waits=False)
        return (await asyncio.wrap_future(started))[0]

    def call_many(self, name: str, calls: Iterable[Any]) -> list[list[Any]]:
        """Make all calls at once, and return their outputs in order. One failure fails all.

        Each item is a tuple of inputs, or the bare input if there is one.
        """
        peer = self._frame.find(name, waits=True).result()
        spread = _spread(peer.signature, calls)
        return self._frame.start_calls(name, peer, spread, waits=True).result()

    async def acall_many(self, name: str, calls: Iterable[Any]) -> list[list[Any]]:
        """`call_many` for async functions."""
        peer = await _awaited(self._frame.find(name, waits=False))
        spread = _spread(peer.signature, calls)
        return await asyncio.wrap_future(self._frame.start_calls(name, peer, spread, waits=False))

    def stream(self, name: str, /, *arrays: Any, **named: Any) -> Generator[Any, None, None]:
        """The values of a function that yields, each as it is made. `call` gives their list."""
        frame = self._frame
        peer = frame.find(name, waits=True).result()
        stream, pulled = frame.open_stream(name, peer, (arrays, named), waits=True)
        try:
            while outputs := pulled.result():
                yield outputs[0][0]
                pulled = frame.pull(stream, peer, None, waits=True)
        finally:
            frame.close_stream(stream)

    async def astream(self, name: str, /, *arrays: Any, **named: Any) -> AsyncGenerator[Any, None]:
        """`stream` for async functions."""
        frame = self._frame
        peer = await _awaited(frame.find(name, waits=False))
        stream, pulled = frame.open_stream(name, peer, (arrays, named), waits=False)
        try:
            while outputs := await asyncio.wrap_future(pulled):
                yield outputs[0][0]
                pulled = frame.pull(stream, peer, None, waits=False)
        finally:
            frame.close_stream(stream)

    @property
    def model(self) -> str:
        return self._home.model

    @property
    def version(self) -> str:
        return self._home.version

    @property
    def folder(self) -> Path:
        """The folder that holds `functions.py`."""
        return self._home.folder

    @property
    def version_folder(self) -> Path:
        """This version's own folder. It differs from `folder` where versions share their code."""
        return self._home.version_folder

    @property
    def attributes(self) -> dict[str, AttributeValue]:
        return {each.name: self.attribute(each.name) for each in self._home.attributes}

    def attribute(self, name: str) -> AttributeValue:
        """The value of an attribute, named with or without Paddle's `ClassName.` prefix."""
        value = attribute_named(self.model, self._home.attributes, name).value
        return value.copy() if isinstance(value, list) else value

    @property
    def request_id(self) -> str:
        return self._frame.order.request_id

    @property
    def seconds_left(self) -> float:
        """Until the deadline. It is 0 once nobody waits for the result."""
        left = self._frame.order.expires_at - monotonic()
        return 0.0 if self._frame.has_ended else max(0.0, left)

    def _task_steps(self, name: str) -> object:
        return self._frame.find(name, waits=True).result().task_steps


def steps_of(context: Context, name: str) -> object:
    """For built-in tasks: those of the very version that `context.call(name)` reaches."""
    return context._task_steps(name)


async def _awaited(future: "Future[Any]") -> Any:
    return future.result() if future.done() else await asyncio.wrap_future(future)


def _spread(signature: Signature, calls: Iterable[Any]) -> list[Arguments]:
    count = len(signature.required)

    def is_inputs(item: Any) -> bool:
        if not isinstance(item, list) or len(item) != count:
            return isinstance(item, tuple)
        is_plain = count > 1 or isinstance(next(iter(item), None), np.ndarray)
        return signature.has_only_tensors and is_plain

    return [(tuple(item) if is_inputs(item) else (item,), {}) for item in calls]
