"""What all sources share whose files are served from the download cache."""

import math
import threading
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TypeVar

from jitserve.repository.scanning.fingerprint import stamps
from jitserve.repository.sources.download import Download, download
from jitserve.repository.sources.failures import retried, translated
from jitserve.repository.sources.mirror import Mirror
from jitserve.repository.sources.registry import ARCHIVE_NAME
from jitserve.repository.sources.source import Source
from jitserve.repository.sources.unpacking import unpack
from jitserve.settings import SourceSettings
from jitserve_engines.errors import LoadError

T = TypeVar("T")

CONNECT_SECONDS = 5
READ_SECONDS = 15
_SECONDS_TO_RETRY_WITH_A_COPY = 4  # A restart without the network must not wait long.


class Mirrored(Source):
    def __init__(self, location: str, place: str, mirror: Mirror, settings: SourceSettings) -> None:
        """`place` is the end of its path, which names its model as a local path would."""
        archive = ARCHIVE_NAME.fullmatch(place)
        self._place = inside(archive["stem"] if archive else place)
        self._mirror, self._largest = mirror, settings.max_download
        self._fetching = threading.Lock()
        self._refused: tuple[object, str] | None = None
        super().__init__(location, mirror.current / self._place)

    def fetch(self) -> None:
        try:
            with self._fetching, translated(self._refusal_in), self._mirror.locked():
                self._update(None if self._mirror.drop_damaged() else self._mirror.state)
        except LoadError as error:
            raise LoadError(f"cannot fetch {self.location}: {error}") from None

    @abstractmethod
    def _update(self, state: object) -> None:
        """Build a new tree, unless the one that was built with `state` is up to date."""

    def _refusal_in(self, error: Exception) -> LoadError | None:
        """The server's answer, if the library's error holds one."""
        return None

    def _ask(self, request: Callable[[], T], is_download: bool = False) -> T:
        def attempt() -> T:
            with translated(self._refusal_in):
                return request()

        is_patient = is_download or self._mirror.state is None
        return retried(attempt, math.inf if is_patient else _SECONDS_TO_RETRY_WITH_A_COPY)

    def _blob(self, label: str, tag: object, copy: Callable[[Download], None]) -> Path:
        """Download a file, unless the cache has it. `tag` changes when the file does."""
        blob = self._mirror.blob(label, tag)
        if not blob.exists():
            try:
                self._ask(lambda: download(blob, label, self._largest, copy), is_download=True)
            except LoadError as error:
                raise error if label == self.location else LoadError(f"{label}: {error}") from None
        return blob

    def _unpack(self, archive: Path, state: object) -> None:
        """A refusal is remembered, so that `--watch` does not read a bad archive over and over."""
        if self._refused is not None and self._refused[0] == state:
            raise LoadError(self._refused[1])
        with self._mirror.new_tree(state) as tree:
            stamp = stamps([archive])
            try:
                unpack(archive, tree / self._place, self._largest)
            except LoadError as error:
                self._refused = state, str(error)
                raise
            if stamps([archive]) != stamp:
                raise LoadError("it changed while it was being unpacked.")


def inside(name: str) -> PurePosixPath:
    """A remote name as a path that cannot leave the folder to which it is joined."""
    return PurePosixPath(*(part for part in name.split("/") if part.strip(".")))


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))
