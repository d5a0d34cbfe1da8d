"""A lock between processes and threads, which only saves work: where it fails, work goes on."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_LONGEST_WAIT_SECONDS = 300.0  # The system frees the lock of a dead holder, but not a stopped one.
_POLL_SECONDS = 0.02


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Wait for others who hold `path`, and hold it. The file is there only meanwhile."""
    descriptor = _acquire(path)
    try:
        yield
    finally:
        if descriptor is not None:
            with contextlib.suppress(OSError):
                path.unlink()
            os.close(descriptor)


def _acquire(path: Path) -> int | None:
    give_up_at = time.monotonic() + _LONGEST_WAIT_SECONDS
    with contextlib.suppress(OSError):  # A read-only folder, or a file system without locks.
        while sys.platform != "win32" and time.monotonic() < give_up_at:
            if (descriptor := _try_to_lock(path)) is not None:
                return descriptor
            time.sleep(_POLL_SECONDS)
    return None


def _try_to_lock(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed this file after it was opened.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return os.dup(descriptor)
        return None
    finally:
        os.close(descriptor)
