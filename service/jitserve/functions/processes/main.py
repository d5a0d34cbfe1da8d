"""The program of a Python process. Its arguments are the descriptors that `Child` gives it."""

import atexit
import contextlib
import ctypes
import faulthandler
import io
import os
import signal
import socket
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from time import process_time, thread_time
from typing import Any

from jitserve import logs
from jitserve.functions.code import Code
from jitserve.functions.errors import for_caller
from jitserve.functions.processes.leaks import Allowance
from jitserve.functions.processes.link import Link, RemoteFrame
from jitserve.functions.processes.messages import Declared, Imported, Kind, Message, Setup
from jitserve.functions.processes.values import Failure, seal, unseal
from jitserve.functions.running import run
from jitserve_engines.runtime.memory import limit_idle_heap, private_bytes

_SWITCH_SECONDS = 0.0005  # Or each answer to an inner call waits 5 ms beside a computing call.


class _Calls:
    """Gives each call a thread. The main thread only reads, so it answers unless the
    interpreter is held."""

    def __init__(self, link: Link, setup: Setup, code: Code) -> None:
        self._link = link
        self._setup = setup
        self._code = code
        self._allowance = Allowance()
        self._frames: dict[int, RemoteFrame] = {}
        self._threads = ThreadPoolExecutor(sys.maxsize, "jitserve-python")  # The worker limits.

    def take(self, message: Message) -> None:
        frame = self._frames.get(message.call)
        match message.kind:
            case Kind.ANSWER:
                self._link.take_answer(message)
            case Kind.CALL:
                self._start(message)
            case Kind.END if frame:
                frame.end()
            case Kind.WITHDRAW if frame:
                frame.withdraw()
            case Kind.INTERRUPT if frame and frame.thread:
                _raise_in(frame.thread)
            case Kind.PROBE:
                self._link.send(Kind.ALIVE, value=process_time())
                self._code.loop.when_free(partial(self._link.send, Kind.LOOP_ALIVE))
            case Kind.TRIM:
                self._link.trim()

    def _start(self, message: Message) -> None:
        name, order, caller = message.value.load(may_import=True)
        frame = self._frames[message.call] = RemoteFrame(
            self._link, self._setup, message.call, order
        )
        work = self._threads.submit(self._work, message.call, name, frame, caller)
        work.add_done_callback(self._check_was_answered)

    def _check_was_answered(self, work: Future[None]) -> None:
        """After a leak of small objects, there is no memory even to describe the error."""
        if isinstance(work.exception(), MemoryError):
            os._exit(1)

    def _work(self, number: int, name: str, frame: RemoteFrame, caller: str | None) -> None:
        """This alone runs on the call's thread."""
        started, frame.thread = thread_time(), threading.get_ident()

        def send(result: Any) -> None:
            self._link.send(Kind.RESULT, number, (result, thread_time() - started))

        try:
            send(self._run(name, frame, caller))
            return
        except BaseException as error:
            failure = Failure.of(for_caller(error, f"{frame.home.model}.{name}"))
        finally:
            frame.thread = None
            del self._frames[number]
        if failure.kind is MemoryError and self._allowance.is_mostly_spent():
            self._link.send(Kind.EXHAUSTED)
        else:
            send(failure)

    def _run(self, name: str, frame: RemoteFrame, caller: str | None) -> Any:
        inputs = {key: unseal(value) for key, value in frame.order.inputs.items()}
        frame.order = frame.order._replace(inputs=inputs)
        result = run(self._code.definitions[name], frame, self._code.loop)
        return seal(result, self._setup.package, caller)


def _raise_in(thread: int) -> None:
    """It takes effect when that thread next runs Python."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))


def _serve(link: Link) -> None:
    messages = link.messages()
    setup: Setup = next(messages).value.load(may_import=True)
    sys.path[:] = setup.module_path
    logs.configure(setup.log_format, setup.log_level)
    try:
        code = Code(setup.home.model, setup.package, setup.file, setup.sources)
    except Exception as error:
        link.send(Kind.READY, value=Failure.of(error))
        return
    functions = {n: Declared(each.signature, each.is_async) for n, each in code.definitions.items()}
    link.send(Kind.READY, value=Imported(functions, code.sources, private_bytes()))
    calls = _Calls(link, setup, code)
    for message in messages:
        calls.take(message)
        del message  # It holds a call's arrays.
    code.loop.close(waits=True)


def _leave_stopping_to_the_worker() -> None:
    """A service manager signals all processes at once, but accepted calls are still answered."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def main() -> None:
    descriptors = list(map(int, sys.argv[1:]))
    for each in descriptors:
        os.set_inheritable(each, False)
    stream, incoming, outgoing, last_words, _ = descriptors
    faulthandler.enable(last_words)
    _leave_stopping_to_the_worker()
    limit_idle_heap()
    sys.setswitchinterval(_SWITCH_SECONDS)
    files = io.FileIO(incoming, "r+"), io.FileIO(outgoing, "r+")
    try:
        with contextlib.suppress(StopIteration):  # The worker hung up at once.
            _serve(Link(socket.socket(fileno=stream), *files))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    atexit._run_exitfuncs()
    os._exit(0)  # Python's own way out would wait for the threads of the user's code.


if __name__ == "__main__":
    main()
