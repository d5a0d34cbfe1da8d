"""Starting and ending the server's processes."""

import atexit
import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from jitserve.system.exits import describe_exit


class WorkerProcess:
    """Started from the main thread, as its life is tied to the thread that starts it."""

    def __init__(self) -> None:
        self.messages, messages = socket.socketpair()
        self.descriptors, descriptors = socket.socketpair()
        numbers = [messages.fileno(), descriptors.fileno()]
        arguments = map(str, [os.getpid(), *numbers])
        # It inherits this, and so is not ended by a Ctrl-C that comes while it starts.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with messages, descriptors:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "jitserve.server.worker_main", *arguments],
                    pass_fds=numbers,
                )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        self.pid = self._process.pid

    def kill(self, signal_number: int = signal.SIGKILL) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def cpu_seconds(self) -> float | None:
        """None if the system does not say."""
        try:
            fields = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return None
        return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")

    def note_end(self, status: int) -> str:
        """Takes what `os.wait` gave, and returns the name of the signal, or the exit code."""
        self._process.returncode = os.waitstatus_to_exitcode(status)
        return describe_exit(self._process.returncode)


def leave(code: int) -> NoReturn:
    """End without Python's teardown, which can crash under a run or load that is still going.

    A negative code is the signal to end by.
    """
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    if code < 0:
        signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(abs(code))
