"""A layer's weight store: one file that holds each distinct tensor and graph once.

Sessions map it, so all functions and clones share its pages. It is also the layer's entry in the
compile cache. Its layout is: aligned blobs, a JSON manifest, the manifest's length, and a CRC-32
of all that precedes. A name is never used twice, so equal names mean equal bytes.
"""

import contextlib
import hashlib
import io
import json
import mmap
import os
import struct
import threading
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jitserve_engines.storage import folders
from jitserve_engines.tensors.signature import Array

_ALIGNMENT = 256  # onnxruntime copies packed weights that are less aligned than this.
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_CHUNK = 1 << 20


class Span(NamedTuple):
    offset: int
    length: int


class SharedStore(NamedTuple):
    """What another process needs to map a store."""

    name: str
    file: IO[bytes]
    folder: Path | None


class Store:
    """Written by one thread until `seal`, and then immutable and thread-safe.

    It keeps its file open, so it outlives the file's eviction or deletion.
    """

    def __init__(self, name: str, file: IO[bytes], folder: Path | None) -> None:
        self.name = name
        self.manifest: dict[str, Any] = {}
        self._file = file
        self._folder = folder
        self._private: folders.PrivateFolder | None = None
        self._spans: dict[bytes, Span] = {}
        self._size = 0
        self._checksum = 0
        self._lock = threading.Lock()
        weakref.finalize(self, _close, file)

    @classmethod
    def create(cls, name: str, private: folders.PrivateFolder | None) -> "Store":
        """An empty store in a folder that goes when the store does, or else in shared memory."""
        if private is None:
            return cls(name, os.fdopen(os.memfd_create(name), "r+b"), None)
        store = cls(name, (private.path / name).open("x+b"), private.path)
        store._private = private
        folders.hold(store._file.fileno())
        return store

    @classmethod
    def open(cls, path: Path) -> "Store":
        """Raises `OSError`, or `ValueError` if any byte differs from what was written."""
        store = cls.adopt(path.name, path.open("rb"), path.parent)
        checked, checksum = store._size - _CHECKSUM.size, 0
        for chunk in store._chunks(checked):
            checksum = zlib.crc32(chunk, checksum)
        if store.read(Span(checked, _CHECKSUM.size)) != _CHECKSUM.pack(checksum):
            raise ValueError("the store is damaged")
        return store

    @classmethod
    def adopt(cls, name: str, file: IO[bytes], folder: Path | None) -> "Store":
        """A store that another process has checked or written, from what its `share` gave."""
        store = cls(name, file, folder)
        folders.hold(file.fileno())
        store._size = os.fstat(file.fileno()).st_size
        end = store._size - _CHECKSUM.size - _LENGTH.size
        if end < 0 or (length := _LENGTH.unpack(store.read(Span(end, _LENGTH.size)))[0]) > end:
            raise ValueError("the store is cut short")
        store.manifest = json.loads(store.read(Span(end - length, length)))
        if type(store.manifest) is not dict or store.manifest.get("store") != name:
            raise ValueError("the store was renamed")
        return store

    def share(self) -> SharedStore | None:
        """None if it lies in memory that only this process can reach."""
        if isinstance(self._file, io.BytesIO):
            return None
        return SharedStore(self.name, self._file, self._folder)

    @property
    def in_memory(self) -> bool:
        return self._folder is None

    def add(self, data: bytes | memoryview) -> Span:
        """Where `data` lies, after appending it unless it is there already."""
        digest = hashlib.sha256(data).digest()
        if digest not in self._spans:
            self._append(bytes(-self._size % _ALIGNMENT))
            offset = self._size
            self._append(data)
            self._spans[digest] = Span(offset, self._size - offset)
        return self._spans[digest]

    @contextlib.contextmanager
    def scratch(self) -> Iterator[None]:
        """What is added within is removed at the end. Nothing may use it afterwards."""
        size, checksum, spans = self._size, self._checksum, dict(self._spans)
        try:
            yield
        finally:
            self._size, self._checksum, self._spans = size, checksum, spans
            self._file.truncate(size)

    def seal(self, manifest: dict[str, Any]) -> None:
        self.manifest = {**manifest, "store": self.name}
        text = json.dumps(self.manifest).encode()
        self._append(text + _LENGTH.pack(len(text)))
        self._append(_CHECKSUM.pack(self._checksum))
        self._spans.clear()

    def publish(self, folder: Path) -> None:
        """Move the sealed file into `folder`, where it appears whole or not at all."""
        assert self._folder is not None
        (self._folder / self.name).rename(folder / self.name)
        self._folder, self._private = folder, None

    def read(self, span: Span) -> bytes:
        # Other processes share the position.
        if hasattr(os, "pread") and not isinstance(self._file, io.BytesIO):
            return os.pread(self._file.fileno(), span.length, span.offset)
        with self._lock:
            self._file.seek(span.offset)
            return self._file.read(span.length)

    def view(self) -> Array:
        """All its bytes, mapped if they are in a file. Writing to them changes only a copy."""
        if isinstance(self._file, io.BytesIO):
            return np.frombuffer(bytearray(self._file.getvalue()), np.uint8)
        return np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)

    def folder(self) -> Path | None:
        """A folder that holds the file under its name, or None if there can be none.

        If the file was deleted, this writes it again in a temporary folder.
        """
        if self._folder is None or (self._folder / self.name).exists():
            return self._folder
        for private in folders.temporary_folders():
            with contextlib.suppress(OSError), (private.path / self.name).open("xb") as copy:
                copy.writelines(self._chunks(self._size))
                copy.flush()
                with self._lock:
                    if not (self._folder / self.name).exists():
                        self._folder, self._private = private.path, private
                return self._folder
        return None

    def _append(self, data: bytes | memoryview) -> None:
        self._file.seek(self._size)
        self._size += self._file.write(data)
        self._file.flush()
        self._checksum = zlib.crc32(data, self._checksum)

    def _chunks(self, stop: int) -> Iterator[bytes]:
        for offset in range(0, stop, _CHUNK):
            yield self.read(Span(offset, min(_CHUNK, stop - offset)))


def _close(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # On a full disk, closing tries to write once more.
        file.close()
