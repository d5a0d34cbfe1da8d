"""The cache's folder, and private ones that are removed with their owner, even if it is killed.

What is in use carries a shared lock, which the system releases when a process ends.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_PREFIX = ".jitserve-private-"
_GRACE_SECONDS = 60  # A new folder is not locked yet.


def cache_folder() -> Path | None:
    """Where the cache lies, or None if it is turned off."""
    chosen = os.environ.get("JITSERVE_CACHE_DIR", "")
    if chosen.lower() == "off":
        return None
    try:
        if chosen:
            return Path(chosen).expanduser().absolute()
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jitserve")
    except RuntimeError:  # The user has no home.
        return None


class PrivateFolder:
    def __init__(self, parent: Path) -> None:
        """Raises `OSError` if `parent` cannot be written."""
        _remove_abandoned(parent)
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        descriptor = None if sys.platform == "win32" else os.open(self.path, os.O_RDONLY)
        if descriptor is not None:
            hold(descriptor)
        weakref.finalize(self, _remove, self.path, descriptor, os.getpid())


def temporary_folders() -> Iterator[PrivateFolder]:
    """A new folder in each temporary place that can be written, best first."""
    parents = [Path("/dev/shm")]
    with contextlib.suppress(OSError):
        parents.insert(0, Path(tempfile.gettempdir()))
    for parent in parents:
        try:
            yield PrivateFolder(parent)
        except OSError:
            continue


def hold(descriptor: int) -> None:
    """Mark an open file or folder as in use, until it is closed."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def is_held(path: Path) -> bool:
    if sys.platform == "win32":
        return False  # There, open files cannot be deleted.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def _remove_abandoned(parent: Path) -> None:
    for path in [parent / name for name in os.listdir(parent) if name.startswith(_PREFIX)]:  # noqa: PTH208
        with contextlib.suppress(OSError):
            if time.time() - path.lstat().st_mtime > _GRACE_SECONDS and not is_held(path):
                shutil.rmtree(path)


def _remove(path: Path, descriptor: int | None, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        shutil.rmtree(path, ignore_errors=True)
    if descriptor is not None:
        os.close(descriptor)
