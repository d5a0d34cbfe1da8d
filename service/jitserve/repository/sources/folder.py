"""A folder, a file or a prefix on this machine."""

import os
from pathlib import Path

from jitserve.repository.sources.source import Source
from jitserve.settings import SourceSettings


class Folder(Source):
    def __init__(self, text: str, settings: SourceSettings) -> None:
        path = absolute(text)
        super().__init__(str(path), path)

    def fetch(self) -> None:
        """Its files are read where they are."""


def absolute(text: str) -> Path:
    """Links stay unresolved: they name the model, and may be swapped while it is served."""
    return Path(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100
