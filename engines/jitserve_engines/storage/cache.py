"""The compile cache: a folder of weight stores. Nothing that goes wrong here is an error."""

import contextlib
import functools
import hashlib
import importlib.metadata
import io
import itertools
import json
import os
import platform
import re
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import onnxruntime

from jitserve_engines.storage import folders, locks
from jitserve_engines.storage.folders import cache_folder
from jitserve_engines.storage.store import Store

T = TypeVar("T")

_DEFAULT_MEGABYTES = 10_240
_MOST_ENTRIES = 2_000
_LONGEST_UNUSED_SECONDS = 30 * 24 * 3600
_ENTRY = re.compile(r"[0-9a-f]{40}(-[0-9a-f]{16}\.store|\.note)")
_LOCK = re.compile(r"[0-9a-f]{40}\.lock")
_KEYLESS = "private"
_LIBRARIES = ("numpy", "onnx", "onnx-ir")


def key(*content: object) -> str:
    """A name for `content` as this code compiles it, with these libraries, on this processor."""
    return hashlib.sha256(json.dumps([_environment(), content]).encode()).hexdigest()[:40]


def key_beside(store: Store, *content: object) -> str | None:
    """For what is made from `store`, whose name stands for its weights. None if it is not kept."""
    if store.name.startswith(f"{_KEYLESS}-") or cache_folder() is None:
        return None
    return key(store.name, *content)


def find(key: str) -> Store | None:
    folder = cache_folder()
    for path in map(Path, _entries(folder, _ENTRY, f"{key}-")) if folder else ():
        try:
            store = Store.open(path)
        except OSError:
            continue
        except ValueError:
            with contextlib.suppress(OSError):
                path.unlink()
            continue
        with contextlib.suppress(OSError):
            os.utime(path)  # Eviction goes by last use.
        return store
    return None


def lock(key: str) -> contextlib.AbstractContextManager[None]:
    """Hold it to build an entry once. Look for the entry again within: another may have made it."""
    if (folder := cache_folder()) is None:
        return contextlib.nullcontext()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return locks.exclusive(folder / f"{key}.lock")


def build(key: str | None, fill: Callable[[Store], T]) -> T:
    """Let `fill` write and seal a new store, in the first place that has room for it.

    That is the cache (given a `key`), a temporary folder, or at last memory.
    """
    name = f"{key or _KEYLESS}-{secrets.token_hex(8)}.store"
    folder = cache_folder() if key else None
    if folder is not None:
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            store = Store.create(name, folders.PrivateFolder(folder))
            result = fill(store)
            store.publish(folder)
            evict(folder)
            return result
        evict(folder)
    for private in folders.temporary_folders():
        with contextlib.suppress(OSError):
            return fill(Store.create(name, private))
    if hasattr(os, "memfd_create"):
        with contextlib.suppress(OSError):
            return fill(Store.create(name, None))
    return fill(Store(name, io.BytesIO(), None))


def read_note(key: str) -> str | None:
    folder = cache_folder()
    try:
        return (folder / f"{key}.note").read_text() if folder else None
    except (OSError, ValueError):
        return None


def write_note(key: str, text: str) -> None:
    """Remember a few words. Their reader must check them."""
    if folder := cache_folder():
        with contextlib.suppress(OSError):
            private = folders.PrivateFolder(folder)
            (private.path / "note").write_text(text)
            (private.path / "note").replace(folder / f"{key}.note")


def evict(folder: Path) -> None:
    """Remove entries that are old or beyond the limits, unless a process is using them."""
    megabytes = os.environ.get("JITSERVE_CACHE_MB", "")
    room = (int(megabytes) if megabytes.isdecimal() else _DEFAULT_MEGABYTES) << 20
    entries = []
    for path in _entries(folder, _ENTRY):
        with contextlib.suppress(OSError):
            status = os.stat(path)  # noqa: PTH116
            entries.append((time.time() - status.st_mtime, status.st_size, path))
    for rank, (unused, size, path) in enumerate(sorted(entries)):
        with contextlib.suppress(OSError):
            surplus = size > room or rank >= _MOST_ENTRIES or unused > _LONGEST_UNUSED_SECONDS
            if surplus and not folders.is_held(Path(path)):
                Path(path).unlink()
            else:
                room -= size
    for left in map(Path, _entries(folder, _LOCK)):  # A killed process leaves its lock behind.
        with contextlib.suppress(OSError):
            if not folders.is_held(left):
                left.unlink()


def _entries(folder: Path, names: re.Pattern[str], start: str = "") -> list[str]:
    """Only our own files: the user may have chosen a folder that holds others.

    They are strings, since a `Path` for each of a thousand would cost more than a small compile.
    """
    try:
        present = os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []
    return [f"{folder}/{n}" for n in present if n.startswith(start) and names.fullmatch(n)]


@functools.cache
def _environment() -> str:
    digest = hashlib.sha256()
    package = Path(__file__).parent.parent
    for source in sorted([*package.rglob("*.py"), *package.rglob("*.json")]):
        with contextlib.suppress(OSError):
            digest.update(source.read_bytes())
    versions = [importlib.metadata.version(library) for library in _LIBRARIES]
    runtime = [onnxruntime.__version__, onnxruntime.get_build_info(), onnxruntime.get_device()]
    digest.update(repr([versions, runtime, _processor()]).encode())
    return digest.hexdigest()


def _processor() -> list[str]:
    """Packed weights and blocked layouts fit only processors with the same features."""
    described = [platform.system(), platform.machine()]
    try:
        with Path("/proc/cpuinfo").open() as lines:
            first = list(itertools.takewhile(str.strip, lines))
    except OSError:
        return [*described, platform.node()]  # Without the features, trust only this machine.
    wanted = ("flags", "Features", "features", "isa", "vendor_id", "model", "cpu\t", "CPU part")
    return described + [line for line in first if line.startswith(wanted)]
