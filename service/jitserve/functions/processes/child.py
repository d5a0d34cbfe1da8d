"""Starts a Python process, and sees to it that it and whatever it starts end with the worker."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from jitserve.system.background import in_daemon_thread
from jitserve.system.shared_files import shared_file

_LAST_WORDS_BYTES = 1 << 20
_WATCHER = "exec 3<&0; (trap '' TERM; read line <&3; kill -KILL 0) >/dev/null 2>&1 &"


class Child:
    """Raises `OSError` if the system has no room for it."""

    def __init__(self) -> None:
        with contextlib.ExitStack() as own, contextlib.ExitStack() as theirs:
            self.stream, stream = socket.socketpair()
            own.enter_context(self.stream)
            theirs.enter_context(stream)
            self._sockets, sockets = socket.socketpair()
            own.enter_context(self._sockets).setblocking(False)
            theirs.enter_context(sockets)
            files = [own.enter_context(shared_file()) for _ in range(4)]
            self.outgoing, self.incoming, self.progress, self._last_words = files
            lifeline, held = os.pipe()
            own.callback(os.close, held)
            theirs.callback(os.close, lifeline)
            numbers = [stream.fileno(), sockets.fileno(), *(f.fileno() for f in files), lifeline]
            program = [sys.executable, "-P", "-u", "-m", f"{__package__}.main"]
            self._process = subprocess.Popen(
                [*program, *map(str, numbers)],
                stdin=subprocess.DEVNULL,
                pass_fds=numbers,
                process_group=0,
            )
            self.pid = self._process.pid
            _kill_group_when_closed(lifeline, held, self.pid)
            self._resources = own.pop_all()
        with contextlib.suppress(OSError):  # Out of memory, the kernel takes it before a worker.
            Path(f"/proc/{self.pid}/oom_score_adj").write_text("1000")

    def connect(self) -> socket.socket:
        """Pass it one end of a new socket, and return the other."""
        own, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(own)
            with contextlib.suppress(ConnectionError):  # Its death is noticed in a moment.
                socket.send_fds(self._sockets, [b"\0"], [theirs.fileno()])
            on_failure.pop_all()
        return own

    def kill(self) -> None:
        if self._process.returncode is None:
            self._kill_group()
            self._process.kill()  # It may have left its group.

    async def wait(self) -> int:
        """Its exit code, or a signal's number made negative."""
        code = await in_daemon_thread(self._process.wait)
        self._kill_group()
        return code

    def join(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def last_words(self) -> str:
        """Where its code was when it crashed, if it did."""
        return os.pread(self._last_words.fileno(), _LAST_WORDS_BYTES, 0).decode(errors="replace")

    def close(self) -> None:
        self._resources.close()

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


def _kill_group_when_closed(reader: int, writer: int, group: int) -> None:
    """Linux does it when either end of the pipe closes: however the worker ends, whether the
    process is stuck or has left before it. Elsewhere a shell in the group waits for the worker."""
    if sys.platform == "linux":
        for end in (reader, writer):
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    else:
        subprocess.run(["/bin/sh", "-c", _WATCHER], stdin=reader, process_group=group, check=False)
