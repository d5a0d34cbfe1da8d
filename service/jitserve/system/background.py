"""Work that goes on beside its caller: on the event loop, or in a thread."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


_tasks: set["asyncio.Future[Any]"] = set()


def start_task(work: Awaitable[T]) -> "asyncio.Task[T]":
    """For one that nobody keeps. The event loop's own reference would not keep it alive."""
    _tasks.add(task := asyncio.ensure_future(work))
    task.add_done_callback(_tasks.discard)
    return task


async def in_daemon_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, whose threads a stopping server would have to wait for."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work(*args, **kwargs))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, name="jitserve-load", daemon=True).start()
    return await asyncio.wrap_future(result)
