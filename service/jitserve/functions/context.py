"""What a Python function can ask of the server."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from jitserve.functions.invocation import Arguments, Invocation
from jitserve.functions.leases import Callee
from jitserve.wire.signature import Signature
from jitserve_engines.tensors.signature import AttributeValue


class Context:
    """Given to each parameter that has this type. It is good for one call, on any thread.

    Functions are named `model.function`, or just `function` within the same model. A call raises
    `InputError` if its inputs do not fit, `CallError` for an unknown name or a cycle, and
    `DeadlineError` once the request has ended.
    """

    def __init__(self, invocation: Invocation, folder: Path) -> None:
        self._invocation = invocation
        self._version = invocation.version
        self._folder = folder

    def call(self, name: str, /, *arrays: Any, **named: Any) -> list[Any]:
        """A saved function's outputs in order, or a list with a Python function's result."""
        target = self._invocation.find(name).result()
        return self._start(target, [(arrays, named)], blocking=True).result()[0]

    async def acall(self, name: str, /, *arrays: Any, **named: Any) -> list[Any]:
        """`call` for async functions."""
        target = await _awaited(self._invocation.find(name))
        return (await asyncio.wrap_future(self._start(target, [(arrays, named)])))[0]

    def call_many(self, name: str, calls: Iterable[Any]) -> list[list[Any]]:
        """Make all calls at once, and return their outputs in order. One failure fails all.

        Each item is a tuple of inputs, or the bare input if there is one.
        """
        target = self._invocation.find(name).result()
        return self._start(
            target, _spread(target.function.signature, calls), blocking=True
        ).result()

    async def acall_many(self, name: str, calls: Iterable[Any]) -> list[list[Any]]:
        """`call_many` for async functions."""
        target = await _awaited(self._invocation.find(name))
        return await asyncio.wrap_future(
            self._start(target, _spread(target.function.signature, calls))
        )

    @property
    def model(self) -> str:
        return self._version.model

    @property
    def version(self) -> str:
        return self._version.name

    @property
    def folder(self) -> Path:
        """The folder that holds `functions.py`."""
        return self._folder

    @property
    def version_folder(self) -> Path:
        """This version's own folder. It differs from `folder` where versions share their code."""
        return self._version.folder

    @property
    def attributes(self) -> dict[str, AttributeValue]:
        return {each.name: self.attribute(each.name) for each in self._version.attributes}

    def attribute(self, name: str) -> AttributeValue:
        """The value of an attribute, named with or without Paddle's `ClassName.` prefix."""
        value = self._version.attribute(name).value
        return value.copy() if isinstance(value, list) else value

    @property
    def request_id(self) -> str:
        return self._invocation.call.id

    @property
    def seconds_left(self) -> float:
        """Until the deadline. It is 0 once nobody waits for the result."""
        left = self._invocation.call.expires_at - monotonic()
        return 0.0 if self._invocation.has_ended else max(0.0, left)

    def _start(
        self,
        target: Callee,
        calls: list[Arguments],
        blocking: bool = False,
    ) -> "Future[list[list[Any]]]":
        return self._invocation.start_calls(target, calls, blocking and _is_on_a_loop())


async def _awaited(future: "Future[Any]") -> Any:
    return future.result() if future.done() else await asyncio.wrap_future(future)


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _spread(signature: Signature, calls: Iterable[Any]) -> list[Arguments]:
    count = len(signature.required)

    def is_inputs(item: Any) -> bool:
        if not isinstance(item, list) or len(item) != count:
            return isinstance(item, tuple)
        is_plain = count > 1 or isinstance(next(iter(item), None), np.ndarray)
        return signature.has_only_tensors and is_plain

    return [(tuple(item) if is_inputs(item) else (item,), {}) for item in calls]
