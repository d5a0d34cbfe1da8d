"""Runs one call of a Python function on the current thread."""

import inspect
from collections.abc import AsyncIterable, Awaitable
from typing import Any

from jitserve.functions.context import Context
from jitserve.functions.definition import Definition
from jitserve.functions.errors import blame, for_caller
from jitserve.functions.event_loop import EventLoop
from jitserve.functions.frame import Frame
from jitserve.functions.yielding import Yielded
from jitserve.wire.values import JsonText
from jitserve_engines.errors import InputError


def run(definition: Definition, frame: Frame, loop: EventLoop | None = None) -> Any:
    """Returns the result, or raises what the caller gets. Async code runs on `loop`, if given."""
    try:
        if definition.is_async:
            result = _await(_call_async(definition, _check(definition, frame), frame), frame, loop)
        else:
            frame.begin()
            result = definition.call(_check(definition, frame), Context(frame))
            if inspect.isawaitable(result):
                result = _await(result, frame, loop)
        if definition.signature.yields is not None:
            yielded = Yielded(definition, frame)
            if isinstance(result, AsyncIterable):
                return _await(yielded.drain_async(result), frame, loop)
            return yielded.drain(result)
        result = definition.check_result(result)
        is_sent = frame.order.given is None and definition.signature.results[0].kind == "json"
        return JsonText.of(result) if is_sent else result
    except BaseException as error:
        failure = for_caller(error, definition.label)
        raise failure from failure.__cause__
    finally:
        frame.on_end = None
        frame.end()


def _check(definition: Definition, frame: Frame) -> dict[str, Any]:
    inputs, given = frame.order.inputs, frame.order.given
    try:
        checked = definition.check(inputs)
    except InputError as error:
        if given is None:
            raise
        refusal = InputError(f"calling '{definition.label}': {error}")
        raise blame(refusal, given.issuperset(inputs)) from None
    frame.given = [checked[name] for name in (inputs if given is None else given)]
    return checked


async def _call_async(definition: Definition, checked: dict[str, Any], frame: Frame) -> Any:
    frame.begin()
    result = definition.call(checked, Context(frame))
    return await result if inspect.isawaitable(result) else result


def _await(work: Awaitable[Any], frame: Frame, shared: EventLoop | None) -> Any:
    # The blocked loop may be this function's own, or one that its own is blocked on.
    loop = EventLoop() if shared is None or frame.order.blocks_a_loop else shared
    future, frame.on_end = loop.start(work)
    if frame.has_ended:
        frame.end()
    try:
        return future.result()
    finally:
        if loop is not shared:
            loop.close()
