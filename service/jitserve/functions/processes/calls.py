"""Runs the calls in a Python process, each on a thread that has a line of its own to the worker."""

import ctypes
import os
import socket
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from jitserve.functions.code import Code
from jitserve.functions.errors import for_caller
from jitserve.functions.frame import Order
from jitserve.functions.processes.frame import RemoteFrame
from jitserve.functions.processes.leaks import Allowance
from jitserve.functions.processes.link import Line, MainLine
from jitserve.functions.processes.messages import Kind, Message, Setup
from jitserve.functions.processes.progress import Progress, ProgressTable
from jitserve.functions.processes.values import Failure, flatten, restore, seal, unseal
from jitserve.functions.running import run

_CLOCKS_ARE_SHARED = hasattr(time, "pthread_getcpuclockid")  # One thread can read another's.


class Calls:
    def __init__(
        self,
        setup: Setup,
        code: Code,
        main: MainLine,
        sockets: socket.socket,
        progress: ProgressTable,
    ) -> None:
        """New lines come through `sockets`."""
        self._setup = setup
        self._code = code
        self._main = main
        self._sockets = sockets
        self._progress = progress
        self._allowance = Allowance()
        self._frames: dict[int, RemoteFrame] = {}
        self._clocks: dict[int, Callable[[], float]] = {}

    def take(self, message: Message) -> None:
        """For the main thread. It does nothing else, so only a held interpreter keeps it away."""
        frame = self._frames.get(message.call)
        match message.kind:
            case Kind.ANSWER:
                self._main.take_answer(message)
            case Kind.LINE:
                self._add_line(self._progress.of_line(message.call))
            case Kind.END if frame:
                frame.end()
            case Kind.WITHDRAW if frame:
                frame.withdraw()
            case Kind.INTERRUPT if frame:
                _raise_in(frame.thread)
            case Kind.PROBE:
                clocks = self._clocks.copy() if _CLOCKS_ARE_SHARED else {}
                spent = {call: clock() for call, clock in clocks.items()}
                self._main.send(Kind.ALIVE, value=(time.process_time(), spent))
                self._code.loop.when_free(partial(self._main.send, Kind.LOOP_ALIVE))
            case Kind.TRIM:
                self._main.outgoing.trim()

    def _add_line(self, progress: Progress) -> None:
        _, (descriptor,), _, _ = socket.recv_fds(self._sockets, 1, 1)
        os.set_inheritable(descriptor, False)
        line = Line(socket.socket(fileno=descriptor), self._main.incoming, self._main.outgoing)
        threading.Thread(target=self._serve, args=[line, progress], name="jitserve-python").start()

    def _serve(self, line: Line, progress: Progress) -> None:
        try:
            for message in line.messages:
                self._answer(line, progress, message)
                del message  # It holds the call's arrays.
        except ConnectionError:  # The worker has hung up.
            pass
        except Exception:  # Its code has closed the line, or left no memory even for an error.
            os._exit(1)

    def _answer(self, line: Line, progress: Progress, message: Message) -> None:
        call = message.call
        clock = self._clocks[call] = _thread_clock()
        name, *rest = message.value.load(may_import=True)
        try:
            line.send(
                Kind.RESULT, call, (flatten(self._run(line, progress, call, name, *rest)), clock())
            )
            return
        except BaseException as error:
            failure = Failure.of(for_caller(error, f"{self._setup.home.model}.{name}"))
        finally:
            self._frames.pop(call, None)
            del self._clocks[call]
        if failure.kind is MemoryError and self._allowance.is_mostly_spent():
            line.send(Kind.EXHAUSTED)
        else:
            line.send(Kind.RESULT, call, (flatten(failure), clock()))

    def _run(
        self,
        line: Line,
        progress: Progress,
        call: int,
        name: str,
        caller: str | None,
        flat: dict[str, Any],
        *rest: Any,
    ) -> Any:
        order = Order({key: unseal(restore(value)) for key, value in flat.items()}, *rest)
        frame = self._frames[call] = RemoteFrame(
            self._setup, call, order, caller, line, progress, self._main
        )
        result = run(self._code.definitions[name], frame, self._code.loop)
        return seal(result, self._setup.package, caller)


def _thread_clock() -> Callable[[], float]:
    """The CPU seconds that this thread takes from now on."""
    own = time.CLOCK_THREAD_CPUTIME_ID
    if _CLOCKS_ARE_SHARED:
        own = time.pthread_getcpuclockid(threading.get_ident())
    started = time.clock_gettime(own)
    return lambda: time.clock_gettime(own) - started


def _raise_in(thread: int) -> None:
    """It takes effect when that thread next runs Python."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))
