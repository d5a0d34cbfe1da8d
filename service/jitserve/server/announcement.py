"""What the server says once it has started: its models, and a call that works when pasted."""

import logging
import shlex
from collections.abc import Iterator

from jitserve.core.catalog import Catalog
from jitserve.core.servable import Servable
from jitserve.core.served import ServedVersion
from jitserve.output.tables import print_table
from jitserve.settings import Settings
from jitserve.tasks.registry import PREVIEW
from jitserve.transports.http.examples import example_body, example_size
from jitserve.transports.http.openapi import function_path
from jitserve.wire import compiled

log = logging.getLogger(__name__)

_LARGEST_PASTED_EXAMPLE = 200


def announce(settings: Settings, url: str, catalog: Catalog) -> None:
    if not compiled.IS_BUILT:
        log.info("jitserve was installed without a C compiler, so it reads requests more slowly")
    has_keys = settings.api_keys is not None or settings.api_keys_file is not None
    command = _curl_line(url, catalog, has_keys)
    if settings.log_format == "json":
        serving = [name for name, model in catalog.models.items() if model.ready]
        log.info("started", extra={"fields": {"url": url, "models": serving, "example": command}})
        return
    columns = ("model", "version", "function", "inputs", "outputs", "engines", "batches")
    print_table(columns, _rows(catalog))
    if unopened := sum(not each.is_opened for each in catalog.versions()):
        print(f"Models that are opened at their first call: {unopened}.")
    print(f"Serving on {url}, with a console at {url}/ and docs at {url}/docs")
    print(f"Try it:\n\n{command}\n" if command else "Waiting for models.", flush=True)


def _rows(catalog: Catalog) -> Iterator[list[str | list[str]]]:
    for name, model in sorted(catalog.models.items()):
        if not model.versions:
            yield [name, "", "failed to load", "", "", "", ""]
        for version in model.versions.values():
            for function in version.functions.values():
                yield [
                    name,
                    version.name,
                    function.name,
                    list(map(str, function.signature.parameters)),
                    list(map(str, function.signature.results)),
                    [f"{pool.size} on {pool.device}" for pool in function.pools],
                    "yes" if function.batching.enabled else "no",
                ]


def _curl_line(url: str, catalog: Catalog, has_keys: bool) -> str | None:
    versions = (model.version() for model in catalog.models.values() if model.routing.shares)
    choices = [(version, each) for version in versions for each in version.functions.values()]
    curl = 'curl -H "Authorization: Bearer $KEY"' if has_keys else "curl"
    if not choices:  # None is served, or none has been opened.
        return f"{curl} {shlex.quote(f'{url}/v1/models')}" if any(catalog.versions()) else None
    version, function = min(choices, key=lambda pair: _awkwardness(*pair))
    address = url + function_path(version, function)
    if files := _files_needed(function):
        return " ".join([curl, shlex.quote(address), *(f"-F {name}=@FILE" for name in files)])
    if example_size(function) > _LARGEST_PASTED_EXAMPLE:
        source = shlex.quote(f"{address}/example")
        return f"{curl} -s {source} | {curl} -s {shlex.quote(address)} -d @-"
    return f"{curl} {shlex.quote(address)} -d {shlex.quote(example_body(function).decode())}"


def _awkwardness(version: ServedVersion, function: Servable) -> tuple[bool, ...]:
    """A task comes first, with OCR before its parts, and then a call that is known to work."""
    if version.task is not None and not function.signature.has_only_tensors:
        return False, function.name == PREVIEW, version.task != "ocr"
    is_long = example_size(function) > _LARGEST_PASTED_EXAMPLE
    return True, function.example is None, bool(_files_needed(function)), is_long


def _files_needed(function: Servable) -> list[str]:
    """The parameters, if all that it needs is bytes."""
    needed = function.signature.required
    return [each.name for each in needed] if all(each.kind == "bytes" for each in needed) else []
