"""Loads a saved layer: from the compile cache if it is there, and from its programs if not."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from jitserve_engines import backends, formats
from jitserve_engines.errors import LoadError
from jitserve_engines.layer import Function, Layer
from jitserve_engines.runtime import cache
from jitserve_engines.runtime.compiled import CompiledLayer
from jitserve_engines.runtime.devices import Device, as_device
from jitserve_engines.runtime.memory import release_graphs, release_heap
from jitserve_engines.versions import find_files


def load(
    path: str | os.PathLike[str],
    device: str | Device = "cpu",
    *,
    prefix: str | None = None,
    exclude: Collection[str] = (),
    fetch: Sequence[str] | Mapping[str, Sequence[str]] = (),
) -> Layer:
    """Load a prefix, a program or ONNX file, or a model folder (its highest version, if any).

    `prefix` picks one of several layers in a folder, and `exclude` names functions to leave out.
    `fetch` names intermediate values to add to the outputs: of the first function, or by function.
    The files are not needed afterwards. Raises `LoadError` or `DeviceError`.
    """
    device = as_device(device)
    files = find_files(path, prefix)
    exclude = _names(exclude)
    if not isinstance(fetch, Mapping):
        fetch = {next((name for name in files.programs if name not in exclude), ""): fetch}
    wanted = {function: _names(names) for function, names in fetch.items() if names}
    try:
        compiled = _compiled(files, exclude, wanted)
        functions = [
            Function(function.name, backends.open_engine(function, device))
            for function in compiled.functions
        ]
    finally:
        release_heap()
    return Layer(functions, device, compiled.attributes, compiled.parameter_bytes, files.notes)


def _names(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _compiled(
    files: formats.LayerFiles, exclude: tuple[str, ...], fetch: Mapping[str, Sequence[str]]
) -> CompiledLayer:
    stamps = _stamps(files)
    content = _content(files)
    key = cache.key(content, sorted(exclude), sorted(fetch.items()))
    if store := cache.find(key):
        return CompiledLayer.from_store(store)

    from jitserve_engines import compiling  # Slow to import, and a warm start does without.
    from jitserve_engines.intermediates import with_fetched

    saved = with_fetched(formats.read_layer(files, exclude), fetch)
    if _stamps(files) != stamps or _content(files) != content:
        raise LoadError(
            f"the files of '{files.stem}' changed while they were read. "
            "Load again when they are complete."
        )
    compiled = compiling.compile_layer(saved, key)
    del saved
    release_graphs(compiled.parameter_bytes)
    return compiled


def _content(files: formats.LayerFiles) -> list[str]:
    """All that decides what the files mean: their names and their bytes."""
    parts = [Path(files.stem).name]
    for path in sorted(files.paths):
        try:
            with path.open("rb") as file:
                parts += [path.name, hashlib.file_digest(file, "sha256").hexdigest()]
        except OSError as error:
            raise LoadError(f"cannot read {path}: {error.strerror}.") from error
    return parts


def _stamps(files: formats.LayerFiles) -> list[tuple[int, int]]:
    try:
        return [(status.st_ino, status.st_mtime_ns) for status in map(os.stat, files.paths)]
    except OSError as error:
        raise LoadError(f"cannot read {error.filename}: {error.strerror}.") from error
