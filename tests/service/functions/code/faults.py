"""Served as a model's functions.py: all that code can do to its process."""

import ctypes
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import jitserve

if (Path(__file__).parent / "broken").exists():
    raise OSError("a file is missing")

seen = []


@jitserve.function
def pid() -> int:
    return os.getpid()


@jitserve.function
async def pid_async() -> int:
    return os.getpid()


@jitserve.function
def count() -> int:
    seen.append(None)
    return len(seen)


@jitserve.function
def modules() -> list[str]:
    return list(sys.modules)


@jitserve.function
def segfault() -> None:
    ctypes.string_at(0)


@jitserve.function
def abort() -> None:
    os.abort()


@jitserve.function
def leave() -> None:
    os._exit(3)


@jitserve.function
def hang(how: str, mark: Path) -> None:
    mark.write_text(str(os.getpid()))
    if how == "regex":
        re.match(r"(a+)+$", "a" * 64 + "b")
    try:
        while True:
            time.sleep(0.01 if how == "loop" else 1000)
    finally:
        mark.unlink()


@jitserve.function
async def hang_async(mark: Path) -> None:
    hang("sleep", mark)


@jitserve.function
def wait(mark: Path, context: jitserve.Context) -> int:
    """Until the mark is removed, or nobody waits."""
    mark.touch()
    while mark.exists():
        if not context.seconds_left:
            raise jitserve.DeadlineError("out of time")
        time.sleep(0.01)
    return os.getpid()


@jitserve.function
def nap(seconds: float) -> int:
    time.sleep(seconds)
    return os.getpid()


@jitserve.function
def compute(seconds: float) -> int:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return os.getpid()


@jitserve.function
def start_a_program() -> int:
    return subprocess.Popen(["sleep", "1000"]).pid
