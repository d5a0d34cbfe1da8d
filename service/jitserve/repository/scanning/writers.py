"""Tells whether another program is still writing a file.

Linux grants a read lease only while nobody, in any container, has the file open for writing. But
only a file's owner may ask for one, and only a local file system knows the answer. For other files,
what is left is the writes that we have seen, the processes that we can see, and the time since
the last write.
"""

import contextlib
import fcntl
import os
import signal
import stat
import sys
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from jitserve.repository.scanning.write_events import write_events

QUIET_SECONDS = 5
RECENT = f"was written less than {QUIET_SECONDS} s ago, and its writer may still have it open"
OPEN = "is still open for writing"

# These refuse a lease for reasons of their own, or know nothing of writers on other machines.
_REMOTE = ("nfs", "cifs", "smb", "9p", "virtiofs", "fuse", "ceph", "lustre", "gpfs", "beegfs")
_PROC = Path("/proc")


class Writers:
    """For one look at some files, since it reads the mounts and the processes only once."""

    def why_unfinished(self, path: Path) -> str | None:
        """`OPEN`, `RECENT`, or None. What is wrong with a file in other ways, a load will say."""
        try:
            status = path.stat()
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_dev not in self._remote_devices:
            with contextlib.suppress(OSError):
                return None if _can_lease(path) else OPEN
        if write_events().is_unclosed(path, status) or os.path.realpath(path) in self._open_files:
            return OPEN
        # A file server's clock may be ahead of ours.
        return RECENT if abs(time.time() - status.st_mtime) < QUIET_SECONDS else None

    @cached_property
    def _remote_devices(self) -> set[int]:
        devices = set()
        with contextlib.suppress(OSError):
            for line in (_PROC / "self/mountinfo").read_text(errors="replace").splitlines():
                if line.partition(" - ")[2].startswith(_REMOTE):
                    major, minor = line.split()[2].split(":")
                    devices.add(os.makedev(int(major), int(minor)))
        return devices

    @cached_property
    def _open_files(self) -> set[str]:
        """Those that a process which we may look at has open for writing."""
        files = set()
        for descriptor in _descriptors():
            with contextlib.suppress(OSError):
                if descriptor.lstat().st_mode & stat.S_IWUSR:
                    files.add(str(descriptor.readlink()))
        return files


def _descriptors() -> Iterator[Path]:
    for process in _PROC.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            yield from list((process / "fd").iterdir())


def _can_lease(path: Path) -> bool:
    """The lease ends at once. Raises `OSError` if we may not ask for one."""
    if sys.platform != "linux":
        raise OSError("only Linux has leases")
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        # A writer that comes meanwhile sends us a signal. The usual one would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # A new child may share it.
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True
