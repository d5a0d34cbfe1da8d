"""The event loop of one version's async functions. They may block, so it is not the server's."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from jitserve_engines.errors import DeadlineError

_CLOSING_SECONDS = 0.25


class EventLoop:
    """Its thread starts on first use. Any thread may use it."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def start(self, work: Awaitable[Any]) -> tuple["Future[Any]", Callable[[], None]]:
        """Returns a future that ends only when `work` has, and a way to cancel `work`."""
        loop = self._running_loop()
        future: Future[Any] = Future()
        tasks: list[asyncio.Future[Any]] = []

        def begin() -> None:
            tasks.append(asyncio.ensure_future(work))
            tasks[0].add_done_callback(settle)

        def settle(task: "asyncio.Future[Any]") -> None:
            tasks.clear()
            if task.cancelled():
                future.set_exception(DeadlineError("the function's task was cancelled."))
            elif (error := task.exception()) is not None:
                future.set_exception(error)
            else:
                future.set_result(task.result())

        def cancel() -> None:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])

        loop.call_soon_threadsafe(begin)
        return future, cancel

    def when_free(self, callback: Callable[[], None]) -> None:
        """Call it once no async function holds the loop."""
        if (loop := self._loop) is None:
            callback()
        else:
            loop.call_soon_threadsafe(callback)

    def close(self, waits: bool = False) -> None:
        """Its tasks are cancelled. `waits` is for them to end."""
        with self._lock:
            self._is_closed = True
            if (loop := self._loop) is not None:
                self._loop = None
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(loop.stop)
        if waits and self._thread is not None:
            self._thread.join()

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._is_closed:
                raise DeadlineError("the function's version is no longer served.")
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                name = "jitserve-python-loop"
                self._thread = threading.Thread(
                    target=self._run, args=[self._loop], name=name, daemon=True
                )
                self._thread.start()
            return self._loop

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # Its task has it too.
                loop.run_forever()
                if self._is_closed:
                    break
        try:
            if tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(tasks, timeout=_CLOSING_SECONDS))
        finally:
            loop.close()
