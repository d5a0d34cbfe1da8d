"""What runs the calls of a Python function."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from jitserve.functions.definition import Definition
from jitserve.functions.frame import Bound, Frame, Home, Opening, Outputs, Peer
from jitserve.functions.inner_calls import Finished
from jitserve.functions.invocation import Invocation
from jitserve.functions.leases import Callee
from jitserve.functions.runner import DEVICE, Done
from jitserve.functions.running import run
from jitserve.scheduling.call import Call
from jitserve.scheduling.running import noted
from jitserve.scheduling.threads import Threads
from jitserve.wire.signature import Signature


class Body(Protocol):
    """It may be made on any thread, and then belongs to the event loop."""

    signature: Signature
    is_async: bool
    package: str | None
    """The name that its code is imported under, if that is a user's."""

    def start(self, invocation: Invocation, done: Done) -> None:
        """Begin a call. `done` is called once, in a later step of the event loop."""

    def close(self) -> None:
        """No call is under way, and none will come."""


class LocalBody:
    """Runs a function on threads of the worker, where nothing can stop it. Not for users' code."""

    package: str | None = None

    def __init__(self, definition: Definition, folder: Path) -> None:
        """`folder` is the context's."""
        self.signature = definition.signature
        self.is_async = definition.is_async
        self._definition = definition
        self._folder = folder
        self._threads = Threads(DEVICE)

    def start(self, invocation: Invocation, done: Done) -> None:
        frame = _LocalFrame(invocation, self._folder)
        invocation.on_end = frame.end
        self._threads.start(partial(self._work, invocation.call, frame, done))

    def close(self) -> None:
        self._threads.close()

    def _work(self, call: Call, frame: "_LocalFrame", done: Done) -> None:
        """This alone runs on a thread."""
        result = error = None
        try:
            with noted(call):
                result = run(self._definition, frame)
        except Exception as raised:
            error = raised
        with contextlib.suppress(RuntimeError):  # The server has stopped.
            frame.loop.call_soon_threadsafe(self._finish, done, result, error)

    def _finish(self, done: Done, result: Any, error: Exception | None) -> None:
        self._threads.release()
        done(result, error)


class _LocalFrame(Frame):
    """It is made on the event loop."""

    def __init__(self, invocation: Invocation, folder: Path) -> None:
        version = invocation.version
        home = Home(version.model, version.name, folder, version.folder, version.attributes)
        super().__init__(home, invocation.order)
        self.loop = asyncio.get_running_loop()
        self._invocation = invocation

    def send_value(self, value: Any, waits: bool) -> Future[None]:
        return self._ask(partial(self._invocation.pass_on, value))

    def pull(
        self, stream: int, peer: Peer, opening: Opening | None, waits: bool
    ) -> Future[Outputs]:
        return self._ask(partial(self._invocation.pull, stream, opening))

    def close_stream(self, stream: int) -> None:
        if not self.has_ended:
            self.loop.call_soon_threadsafe(self._invocation.close_stream, stream)

    def _find(self, name: str, waits: bool) -> Future[Peer]:
        future: Future[Peer] = Future()

        def found(callee: Callee) -> None:
            version, function = callee
            peer = Peer(function.label, function.signature, None, version.task_steps)
            _settle(future, peer, None)

        find = partial(self._invocation.look_up, name, found, partial(_settle, future, None))
        if self._invocation.own_function(name) is None:
            self._on_loop(find, future)
        else:
            find()
        return future

    def _start_calls(
        self, name: str, peer: Peer, calls: list[Bound], waits: bool, blocks_a_loop: bool
    ) -> Future[Outputs]:
        prepare = partial(self._invocation.inner_calls, name, calls, blocks_a_loop)
        return self._ask(lambda done: prepare(done).start())

    def _ask(self, step: Callable[[Finished], None]) -> Future[Any]:
        future: Future[Any] = Future()
        self._on_loop(partial(step, partial(_settle, future)), future)
        return future

    def _on_loop(self, step: Callable[[], None], future: Future[Any]) -> None:
        def run() -> None:
            try:
                step()
            except Exception as error:
                _settle(future, None, error)

        self.loop.call_soon_threadsafe(run)


def _settle(future: Future[Any], value: Any, error: BaseException | None) -> None:
    with contextlib.suppress(InvalidStateError):  # Its task was cancelled.
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)
