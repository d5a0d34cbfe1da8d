"""How a command fetches the source that it is given."""

import sys
from typing import TYPE_CHECKING

from jitserve.output.logs import always_show, printable
from jitserve.settings import SourceSettings
from jitserve_engines.errors import LoadError

if TYPE_CHECKING:
    from jitserve.repository.sources.source import Source


def fetched(path: str, allow_python: bool = False) -> "Source":
    """If it cannot be fetched, its cached copy does. Without one, this raises `LoadError`."""
    source = opened(path, allow_python=allow_python)
    source.refresh()
    if source.problem is not None and not source.has_files:
        raise LoadError(source.problem)
    if source.problem is not None:
        print(printable(source.problem), file=sys.stderr)
    return source


def local_path(path: str) -> str:
    """Where the files of one layer lie. An archive may hold them in a folder."""
    from jitserve.repository.scanning.scan import scan

    source = fetched(path)
    if source.poll_seconds is None:
        return path
    models = list(scan([source.root]).models.values())
    return str(models[0].path if len(models) == 1 else source.path)


def opened(path: str, **flags: object) -> "Source":
    """Its downloads will show their progress on standard error."""
    from jitserve.repository.sources.registry import open_source

    always_show("jitserve.repository.sources")
    return open_source(path, SourceSettings.read(**flags))
