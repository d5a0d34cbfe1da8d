"""The program of a Python process. Its arguments are the descriptors that `Child` gives it."""

import atexit
import contextlib
import faulthandler
import io
import os
import signal
import socket
import sys

from jitserve.functions.code import Code
from jitserve.functions.processes.arena import ArenaReader, ArenaWriter
from jitserve.functions.processes.calls import Calls
from jitserve.functions.processes.link import MainLine
from jitserve.functions.processes.messages import Declared, Imported, Kind, Setup
from jitserve.functions.processes.progress import ProgressTable
from jitserve.functions.processes.values import Failure
from jitserve.output import logs
from jitserve_engines.runtime.memory import limit_idle_heap, private_bytes

_SWITCH_SECONDS = 0.0005  # Or each answer to an inner call waits 5 ms beside a computing call.


def _serve(line: MainLine, sockets: socket.socket, progress: ProgressTable) -> None:
    setup: Setup = next(line.messages).value.load(may_import=True)
    sys.path[:] = setup.module_path
    logs.configure(setup.log_format, setup.log_level)
    try:
        code = Code(setup.home.model, setup.package, setup.file, setup.sources)
    except Exception as error:
        line.send(Kind.READY, value=Failure.of(error))
        return
    functions = {n: Declared(each.signature, each.is_async) for n, each in code.definitions.items()}
    line.send(Kind.READY, value=Imported(functions, code.sources, private_bytes()))
    calls = Calls(setup, code, line, sockets, progress)
    for message in line.messages:
        calls.take(message)
        del message  # It holds an answer's arrays.
    code.loop.close(waits=True)


def _leave_stopping_to_the_worker() -> None:
    """A service manager signals all processes at once, but accepted calls are still answered."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def main() -> None:
    descriptors = list(map(int, sys.argv[1:]))
    for each in descriptors:
        os.set_inheritable(each, False)
    stream, sockets, incoming, outgoing, progress, last_words, _ = descriptors
    faulthandler.enable(last_words)
    _leave_stopping_to_the_worker()
    limit_idle_heap()
    sys.setswitchinterval(_SWITCH_SECONDS)
    arenas = ArenaReader(io.FileIO(incoming, "r+")), ArenaWriter(io.FileIO(outgoing, "r+"))
    try:
        with contextlib.suppress(StopIteration, ConnectionError):  # The worker has hung up.
            line = MainLine(socket.socket(fileno=stream), *arenas)
            _serve(line, socket.socket(fileno=sockets), ProgressTable(io.FileIO(progress, "r+")))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    atexit._run_exitfuncs()
    os._exit(0)  # Python's own way out would wait for the threads of the user's code.


if __name__ == "__main__":
    main()
