"""One version's `functions.py`, from its import to its end."""

import contextlib
import threading
from collections.abc import Mapping
from concurrent.futures import Future, wait
from pathlib import Path

from jitserve.functions.definition import Definition
from jitserve.functions.event_loop import EventLoop
from jitserve.functions.importing import Package
from jitserve.functions.marking import served_name
from jitserve_engines.errors import LoadError

IMPORT_SECONDS = 120.0
"""Only a few loads run at a time, so an import that never ends would hold up other models."""


class Code:
    def __init__(
        self,
        model: str,
        file: Path,
        sources: Mapping[Path, bytes] | None = None,
        wait_seconds: float = IMPORT_SECONDS,
    ) -> None:
        """Runs the file. Raises `LoadError` if any marked function cannot be served.

        `sources` stand in for the files at those absolute paths, also in later imports.
        """
        self.file = file
        self._package = Package(file, sources or {})
        self.loop = EventLoop()
        found: Future[dict[str, Definition]] = Future()

        def read() -> None:
            try:
                found.set_result(self._read(model))
            except BaseException as error:
                found.set_exception(error if isinstance(error, Exception) else LoadError(error))

        threading.Thread(target=read, name="jitserve-import", daemon=True).start()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(found.add_done_callback, lambda _: self.close())
            if not wait([found], wait_seconds).done:
                raise LoadError(f"{file.name} is still being imported after {wait_seconds:g} s.")
            self.definitions = found.result()
            on_failure.pop_all()

    @property
    def sources(self) -> dict[Path, bytes]:
        """With these, another process runs the same code."""
        return dict(self._package.sources)

    def close(self) -> None:
        """It may run the owner's finalisers, so keep it off the server's event loop."""
        self.loop.close()
        self._package.close()

    def _read(self, model: str) -> dict[str, Definition]:
        definitions: dict[str, Definition] = {}
        for value in list(vars(self._package.load()).values()):
            if (name := served_name(value)) is None:
                continue
            if name not in definitions:
                definitions[name] = Definition(model, name, value)
            elif definitions[name].code is not value:
                raise LoadError(f"two Python functions are named '{name}'. Rename one.")
        return definitions
