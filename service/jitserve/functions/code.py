"""One version's `functions.py`, imported into this process."""

from collections.abc import Mapping
from pathlib import Path

from jitserve.functions.definition import Definition
from jitserve.functions.event_loop import EventLoop
from jitserve.functions.importing import import_file
from jitserve.functions.marking import served_name
from jitserve_engines.errors import LoadError


class Code:
    def __init__(self, model: str, package: str, file: Path, sources: Mapping[Path, bytes]) -> None:
        """Runs the file. Raises `LoadError` if any marked function cannot be served.

        `sources` stand in for the files at those absolute paths, also in later imports.
        """
        self.loop = EventLoop()
        self.sources = dict(sources)
        """With these, another process runs the same code."""
        self.definitions: dict[str, Definition] = {}
        for value in list(vars(import_file(package, file, self.sources)).values()):
            if (name := served_name(value)) is None:
                continue
            if name not in self.definitions:
                self.definitions[name] = Definition(model, name, value)
            elif self.definitions[name].code is not value:
                raise LoadError(f"two Python functions are named '{name}'. Rename one.")
