"""Loads a saved layer: from the compile cache if it is there, and from its programs if not."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jitserve_engines import formats
from jitserve_engines.backends import opening
from jitserve_engines.backends.optional_inputs import by_function, with_optional
from jitserve_engines.backends.registry import as_device
from jitserve_engines.errors import LoadError, ShortageError
from jitserve_engines.formats.opening import open_regular
from jitserve_engines.formats.versions import find_files
from jitserve_engines.layer import Function, Layer
from jitserve_engines.runtime import ledger
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.memory import release_graphs, release_heap
from jitserve_engines.storage import cache
from jitserve_engines.storage.compiled import CompiledLayer
from jitserve_engines.storage.store import Store

# Of the files' size. Reading them takes the first. Only their graphs show what compiling takes.
_READING_FACTOR, _AMPLE_FACTOR = 2.1, 3.25
_COMPILER_BYTES = 16 << 20


def load(
    path: str | os.PathLike[str],
    device: str | Device = "cpu",
    *,
    prefix: str | None = None,
    exclude: Collection[str] = (),
    fetch: Sequence[str] | Mapping[str, Sequence[str]] = (),
    shapes: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    skip_forward: bool | None = None,
) -> Layer:
    """Load a prefix, a program or ONNX file, or a model folder (its highest version, if any).

    `prefix` picks one of several layers in a folder, and `exclude` names functions to leave out.
    `fetch` names intermediate values to add to the outputs, `shapes` replaces the declared sizes of
    inputs, and `outputs` renames the outputs: each of the first function, or by function.
    `skip_forward` says that Paddle 2 was given that option. What these last three leave open comes
    from the model's `jitserve.toml`.

    The files are not needed afterwards. Raises `LoadError` or `DeviceError`.
    """
    device = as_device(device)
    files = find_files(path, prefix)
    exclude = _names(exclude)
    first = next((name for name in files.programs if name not in exclude), "")
    if not isinstance(fetch, Mapping):
        fetch = {first: fetch}
    wanted = {function: _names(names) for function, names in fetch.items() if names}
    declared = files.declared.updated(first, skip_forward, shapes, outputs)
    files = dataclasses.replace(files, declared=declared)
    return open_stores(compile_files(files, exclude, wanted), device, files.notes)


def open_stores(stores: Sequence[Store], device: Device, notes: Sequence[str] = ()) -> Layer:
    """The layer in what `compile_files` returned, in this process or in another."""
    compiled, *second = map(CompiledLayer.from_store, stores)
    overridable = by_function(second[0]) if second else {}
    try:
        functions = []
        for function in compiled.functions:
            engine = opening.open_engine(function, device)
            if function.name in overridable:
                engine = with_optional(engine, overridable[function.name], device)
            functions.append(Function(function.name, engine))
    finally:
        release_heap()
    return Layer(functions, device, compiled.attributes, compiled.parameter_bytes, notes)


def _names(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def compile_files(
    files: formats.LayerFiles,
    exclude: Collection[str] = (),
    fetch: Mapping[str, Sequence[str]] | None = None,
) -> list[Store]:
    """The layer's weight store, and a second one if it has optional inputs."""
    formats.refuse_overwritten(files, exclude)
    stores = _stores(files, exclude, fetch or {})
    CompiledLayer.from_store(stores[0]).log_notes()
    return stores


def _stores(
    files: formats.LayerFiles, exclude: Collection[str], fetch: Mapping[str, Sequence[str]]
) -> list[Store]:
    stamps = _stamps(files)
    content = _content(files)
    signatures = files.declared.shapes, files.declared.outputs
    key = cache.key(content, sorted(exclude), sorted(fetch.items()), signatures)
    if stores := _cached(key):
        return stores
    with cache.lock(key):
        if stores := _cached(key):
            return stores
        work = partial(_compile, files, exclude, fetch, key, (stamps, content))
        return _with_enough_memory(work, _size(files))


def _with_enough_memory(work: Callable[[int], list[Store]], size: int) -> list[Store]:
    """It waits for more with nothing in hand, or two loads could wait for each other."""
    least = int(_READING_FACTOR * size)
    ample = int(_AMPLE_FACTOR * size) + 2 * _COMPILER_BYTES
    while True:
        with ledger.reserve(least + _COMPILER_BYTES, "compiling it", up_to=ample) as reservation:
            try:
                return work(reservation.nbytes - _COMPILER_BYTES)
            except ShortageError as shortage:
                if shortage.nbytes <= reservation.nbytes - _COMPILER_BYTES:
                    raise
                least = shortage.nbytes
            release_graphs(size)


def _cached(key: str) -> list[Store]:
    if store := cache.find(key):
        return [store]
    usual_key, overriding_key = _keys_with_optional_inputs(key)
    if (store := cache.find(usual_key)) and (second := cache.find(overriding_key)):
        return [store, second]
    return []


def _keys_with_optional_inputs(key: str) -> tuple[str, str]:
    """Such a layer has two entries of its own, so that others need one look only."""
    return cache.key(key, "usual"), cache.key(key, "overriding")


def _compile(
    files: formats.LayerFiles,
    exclude: Collection[str],
    fetch: Mapping[str, Sequence[str]],
    key: str,
    state_at_key: tuple[list[tuple[int, int]], list[str]],
    most_bytes: int,
) -> list[Store]:
    # These are slow to import, and a warm start does without.
    from jitserve_engines.compiler import compiling
    from jitserve_engines.compiler.overriding import compile_overriding
    from jitserve_engines.formats.intermediates import with_fetched

    saved = with_fetched(formats.read_layer(files, exclude), fetch)
    if (_stamps(files), _content(files)) != state_at_key:
        raise LoadError(
            f"the files of '{files.stem}' changed while they were read. "
            "Load again when they are complete."
        )
    usual_key, overriding_key = _keys_with_optional_inputs(key)
    overridable = compile_overriding(saved, files.declared.shapes, overriding_key)
    handed_over = [saved]  # A reference from here would keep its weights in memory throughout.
    del saved
    key = usual_key if overridable else key
    compiled = compiling.compile_layer(handed_over.pop(), key, most_bytes)
    release_graphs(compiled.parameter_bytes)
    overriding = [each.function.store for each in overridable.values()][:1]
    return [compiled.functions[0].store, *overriding]


def _content(files: formats.LayerFiles) -> list[str]:
    """All that decides what the files mean: their names and their bytes."""
    parts = [Path(files.stem).name]
    for path in sorted(files.paths):
        with open_regular(path) as file:
            parts += [path.name, hashlib.file_digest(file, "sha256").hexdigest()]
    return parts


def _size(files: formats.LayerFiles) -> int:
    return sum(status.st_size for status in _statuses(files))


def _stamps(files: formats.LayerFiles) -> list[tuple[int, int]]:
    return [(status.st_ino, status.st_mtime_ns) for status in _statuses(files)]


def _statuses(files: formats.LayerFiles) -> list[os.stat_result]:
    try:
        return list(map(os.stat, files.paths))
    except OSError as error:
        raise LoadError(f"cannot read {error.filename}: {error.strerror}.") from error
