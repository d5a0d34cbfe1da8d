"""The program of a worker process. Its arguments are its supervisor's id and two descriptors."""

import asyncio
import contextlib
import ctypes
import gc
import os
import signal
import socket
import sys
import threading
import time
from typing import IO, Any

import uvloop

from jitserve.output import logs
from jitserve.scheduling import running
from jitserve.server.channel import Channel, ChannelClosed
from jitserve.server.process import leave
from jitserve.server.supervisor_link import SupervisorLink
from jitserve.server.worker import Worker
from jitserve.server.worker_setup import WorkerSetup
from jitserve_engines.runtime.memory import limit_idle_heap

_SWITCH_SECONDS = 0.0005
_YOUNG_OBJECTS = 10_000  # With the default, each batch of requests would set off a collection.
_SET_PARENT_DEATH_SIGNAL = 1  # From prctl.h.
_STOP_NOTICE_SECONDS = 0.1
_WATCH_SECONDS = 0.5


class _Process:
    """Takes the supervisor's calls. Those that it does not have are for its `Worker`."""

    def __init__(self, messages: socket.socket, descriptors: socket.socket) -> None:
        self.channel = Channel(messages, descriptors, self)
        self._worker: Worker | None = None
        self._is_stopping = False
        self._ending: asyncio.Task[None] | None = None

    async def start(self, setup: WorkerSetup, notes: IO[bytes]) -> None:
        running.share(notes)
        sys.path[:] = setup.module_path
        logs.configure(setup.settings.log_format, setup.settings.log_level)
        self._worker = Worker(setup, SupervisorLink(self.channel))
        await self._worker.start()

    def ping(self) -> None:
        """The answer shows that the event loop turns."""

    def begin_stopping(self) -> None:
        self._is_stopping = True
        if self._worker is not None:
            self._worker.begin_stopping()

    async def stop(self, waits: bool) -> None:
        if self._worker is not None:
            if waits:
                await self._worker.drain()
            self._worker.close()
            # Its refusals are written in the next turn, and sent at the end of that.
            for _ in range(2):
                await asyncio.sleep(0)
        leave(0)

    def on_sigterm(self) -> None:
        self._ending = self._ending or asyncio.create_task(self._end_alone())

    async def _end_alone(self) -> None:
        """A service manager signals all processes at once, and then the supervisor leads."""
        with contextlib.suppress(ChannelClosed):
            await self.channel.call("ping")  # On a busy machine, it may have had no turn yet.
        await asyncio.sleep(_STOP_NOTICE_SECONDS)
        if not self._is_stopping:
            if self._worker is not None:
                await self._worker.drain()
            leave(-signal.SIGTERM)

    def __getattr__(self, method: str) -> Any:
        return getattr(self._worker, method)


async def _serve(messages: socket.socket, descriptors: socket.socket) -> None:
    process = _Process(messages, descriptors)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, process.on_sigterm)
    loop.add_signal_handler(signal.SIGINT, lambda: None)  # Ctrl-C is for the supervisor.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    await process.channel.serve()
    leave(1)


def _die_with(supervisor: int) -> None:
    """Even if the event loop is stuck, and so cannot see the channel close."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    else:
        threading.Thread(target=_watch, args=[supervisor], daemon=True).start()
    if os.getppid() != supervisor:
        leave(1)


def _watch(supervisor: int) -> None:
    while os.getppid() == supervisor:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


def main() -> None:
    supervisor, *numbers = map(int, sys.argv[1:])
    _die_with(supervisor)
    messages, descriptors = (socket.socket(fileno=number) for number in numbers)
    for end in (messages, descriptors):
        end.set_inheritable(False)
    limit_idle_heap()
    # A thread that loads or encodes otherwise keeps the event loop waiting 5 ms at a time.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_YOUNG_OBJECTS)
    uvloop.run(_serve(messages, descriptors))


if __name__ == "__main__":
    main()
