"""What the repository knows of a source."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

from jitserve.output.file_names import encodable
from jitserve.repository.scanning.scan import Root
from jitserve_engines.errors import LoadError


class Source(ABC):
    """A kind is built from its text and the settings. That touches no network."""

    poll_seconds: float | None = None
    """How often `--watch` fetches it. None if its files are read where they are."""

    def __init__(self, location: str, path: Path) -> None:
        self.location = location
        """For messages, so it holds no credential."""
        self.path = path
        self.name: str | None = None
        """What `NAME=` gave."""
        self.problem: str | None = None
        """Why the last `refresh` failed."""

    @property
    def root(self) -> Root:
        return Root(self.path, self.name)

    @property
    def has_files(self) -> bool:
        return os.path.isdir(self.path.parent)  # noqa: PTH112 (that of Path may raise)

    @abstractmethod
    def fetch(self) -> None:
        """Bring `path` up to date, wholly or not at all. It blocks, and any thread may call it.

        Raises `LoadError`, whose message holds no credential.
        """

    def refresh(self) -> None:
        """Like `fetch`, but a failure leaves the earlier files in use, and sets `problem`."""
        try:
            self.fetch()
            self.problem = None
        except LoadError as error:
            cached = " Its cached copy is used." if self.has_files else ""
            self.problem = encodable(f"{error}{cached}")
