"""One file on its way into the cache: its progress, its limit and its checks."""

import hashlib
import io
import logging
import os
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jitserve.output.byte_counts import human_bytes
from jitserve.repository.sources.failures import Interrupted
from jitserve_engines.errors import LoadError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

log = logging.getLogger(__name__)

CHUNK = 1 << 20
_REPORT_SECONDS = 2


@dataclass(frozen=True)
class Digest:
    algorithm: str
    hex: str

    def matches(self, path: Path) -> bool:
        """Git's SHA-1 also covers a header."""
        headers = [b"", b"blob %d\0" % path.stat().st_size] if self.algorithm == "sha1" else [b""]
        return any(self._of(header, path) == self.hex.lower() for header in headers)

    def _of(self, header: bytes, path: Path) -> str:
        start = hashlib.new(self.algorithm, header, usedforsecurity=False)
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: start).hexdigest()


class Download(io.BufferedWriter):
    """A source writes to it, and tells it what to expect as soon as it knows."""

    def __init__(self, path: Path, label: str, largest: int) -> None:
        super().__init__(io.FileIO(path, "w"))
        self._path, self._label, self._largest = path, label, largest
        self._size: int | None = None
        self._digests: list[Digest] = []
        self._reported_at = time.monotonic()

    def expect(self, size: int | None = None, *digests: Digest) -> None:
        self._size = self._size if size is None else size
        self._digests += digests
        self._check_limit(size or 0)

    def write(self, data: "ReadableBuffer") -> int:
        self._check_limit(self.tell() + memoryview(data).nbytes)
        count = super().write(data)
        if time.monotonic() - self._reported_at >= _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            share = f" ({self.tell() / self._size:.0%})" if self._size else ""
            log.info("downloading %s: %s%s", self._label, human_bytes(self.tell()), share)
        return count

    def finish(self) -> None:
        """Raises `Interrupted` unless it is what was expected."""
        self.flush()
        if self._size not in (None, self.tell()):
            raise Interrupted(f"{self.tell()} bytes arrived, expected {self._size}.")
        for digest in self._digests:
            if not digest.matches(self._path):
                raise Interrupted(f"what arrived does not match its {digest.algorithm} digest.")
        os.fsync(self.fileno())

    def _check_limit(self, size: int) -> None:
        if size > self._largest:
            limit = human_bytes(self._largest)
            raise LoadError(f"it is larger than the limit of {limit}. Raise --max-download.")


def download(path: Path, label: str, largest: int, copy: Callable[[Download], None]) -> None:
    """The file appears at `path` only once it is whole and checked."""
    partial = path.with_name(f"{secrets.token_hex(8)}.part")
    log.info("downloading %s", label)
    try:
        with Download(partial, label, largest) as file:
            copy(file)
            file.finish()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    log.info("downloaded %s: %s (100%%)", label, human_bytes(path.stat().st_size))
