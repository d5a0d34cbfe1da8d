"""`jitserve pull`."""

from typing import Annotated

import typer

from jitserve.cli.fetching import opened
from jitserve.cli.printing import say
from jitserve_engines.errors import LoadError


def pull(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="An archive or a URL, as for serve.")
    ],
    allow_python: Annotated[
        bool | None, typer.Option(help="From a hub, also take the files that Python may read.")
    ] = None,
    max_download: Annotated[str | None, typer.Option(help="As for serve.")] = None,
) -> None:
    """Fill the download cache, so that serve needs no network. Exits 1 if any PATH fails."""
    from jitserve.repository.scanning.scan import scan

    flags = {"allow_python": allow_python, "max_download": max_download}
    failures = []
    for source in [opened(path, **flags) for path in paths]:
        try:
            source.fetch()
            if not (found := scan([source.root], allow_python=True)).models:
                raise LoadError(found.why_empty(source.location))
            say(f"{source.location} is at {source.path}: {', '.join(found.models)}")
        except LoadError as error:
            failures.append(str(error))
    if failures:
        raise LoadError(" ".join(failures))
