"""What runs the calls of a Python function."""

import inspect
from collections.abc import Awaitable
from pathlib import Path
from typing import Any, Protocol

from jitserve.functions.context import Context
from jitserve.functions.definition import Definition
from jitserve.functions.errors import for_caller
from jitserve.functions.event_loop import EventLoop
from jitserve.functions.invocation import Invocation
from jitserve.scheduling import running
from jitserve.wire.signature import Signature
from jitserve.wire.values import JsonText
from jitserve_engines.errors import InputError


class Body(Protocol):
    signature: Signature
    is_async: bool

    def run(self, invocation: Invocation) -> Any:
        """The call's result. It blocks one of the function's threads."""


class LocalBody:
    """Runs the function in this process, so a server gives it only code of its own."""

    def __init__(self, definition: Definition, folder: Path, loop: EventLoop | None = None) -> None:
        """`folder` is the context's. Without `loop`, each async call has one of its own."""
        self.signature = definition.signature
        self.is_async = definition.is_async
        self._definition = definition
        self._folder = folder
        self._loop = loop

    def run(self, invocation: Invocation) -> Any:
        definition = self._definition
        try:
            context = Context(invocation, self._folder)
            with running.noted(invocation.call):
                result = definition.call(self._arguments(invocation), context)
                if inspect.isawaitable(result):
                    result = self._await(result, invocation)
            result = definition.check_result(result)
            is_sent = invocation.caller is None and self.signature.results[0].kind == "json"
            return JsonText.of(result) if is_sent else result
        except BaseException as error:
            failure = for_caller(error, definition.label)
            raise failure from failure.__cause__

    def _arguments(self, invocation: Invocation) -> dict[str, Any]:
        arguments, caller = invocation.call.inputs, invocation.caller
        try:
            checked = self._definition.check(arguments)
        except InputError as error:
            if caller is None:
                raise
            refusal = InputError(f"calling '{self._definition.label}': {error}")
            raise caller.blame(refusal, list(arguments.values())) from None
        invocation.given = [
            checked[name]
            for name, value in arguments.items()
            if caller is None or any(value is each for each in caller.given)
        ]
        return checked

    def _await(self, work: Awaitable[Any], invocation: Invocation) -> Any:
        # The blocked loop may be this function's own, or one that its own is blocked on.
        loop = EventLoop() if invocation.call.blocks_a_loop or not self._loop else self._loop
        future, invocation.on_end = loop.start(work)
        if invocation.has_ended:
            invocation.end()
        try:
            return future.result()
        finally:
            if loop is not self._loop:
                loop.close()
