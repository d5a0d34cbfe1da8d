"""Finds the models and versions that the served paths hold now. It loads nothing."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from jitserve.repository.model_settings import FILE_NAME, ModelSettings, read_model_settings
from jitserve_engines.errors import LoadError
from jitserve_engines.formats import find_layer, holds_layer

# Files that may keep changing beside a model without being part of it.
_UNRELATED = (".log", ".out", ".md", ".tmp", ".part", ".swp", "~", "__pycache__", FILE_NAME)
_MOST_FILES = 10_000

Fingerprint = frozenset[tuple[str, int, int, int]]


@dataclass(frozen=True)
class Root:
    """A path that is served, as the command line gives it."""

    path: Path
    name: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Root":
        name, equals, path = text.partition("=")
        if equals and name and path and "/" not in name and not os.path.lexists(text):
            return cls(_absolute(path), name)
        return cls(_absolute(text))


@dataclass(frozen=True)
class VersionSource:
    """Two of these are equal if loading either would give the same result."""

    number: int
    path: Path
    settings: ModelSettings
    fingerprint: Fingerprint


@dataclass(frozen=True)
class ModelSource:
    name: str
    path: Path
    versions: Mapping[int, VersionSource] = field(default_factory=dict)
    settings: ModelSettings = field(default_factory=ModelSettings)
    problem: str | None = None
    """Why its versions cannot be listed."""


@dataclass(frozen=True)
class Scan:
    models: Mapping[str, ModelSource]
    unreadable: Mapping[Path, str]
    """Roots that could not be read, with the reason. Their models are unknown, not gone."""
    clashes: tuple[str, ...]


def scan(roots: Sequence[Root]) -> Scan:
    models: dict[str, ModelSource] = {}
    unreadable, clashes = {}, []
    for root in dict.fromkeys(roots):
        try:
            found = list(_scan_root(root))
        except LoadError as error:
            unreadable[root.path] = str(error)
            continue
        for model in found:
            if (other := models.setdefault(model.name, model)).path != model.path:
                clash = (
                    f"two models are named '{model.name}': {other.path} and {model.path}. "
                    "Rename one, or name it with NAME=PATH."
                )
                clashes.append(clash)
                models[model.name] = ModelSource(model.name, other.path, problem=clash)
    return Scan(models, unreadable, tuple(clashes))


def fingerprint(path: Path) -> Fingerprint:
    """Changes whenever a file of the layer at `path` does. Symbolic links are followed."""
    if path.is_dir():
        files = _files(path, depth=2)
    else:
        stem = path.name.partition(".")[0]
        files = (file for file in _files(path.parent, depth=0) if file.name.startswith(stem))
    return frozenset(filter(None, map(_stamp, islice(files, _MOST_FILES))))


def _absolute(text: str) -> Path:
    """Links stay unresolved: they name the model, and may be swapped while it is served."""
    return Path(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100


def _scan_root(root: Root) -> Iterator[ModelSource]:
    path = root.path
    if not os.path.isdir(path):  # noqa: PTH112
        name = root.name or Path(find_layer(path).stem).name
        yield _model(name, path, path.parent, {1: path})
    elif versions := _versions(path):
        yield _model(root.name or path.name, path, path, versions)
    else:
        models = [
            _model(child.name, child, child, versions)
            for child in _subfolders(path)
            if (versions := _versions(child, strict=False))
        ]
        if root.name is None:
            yield from models
        elif len(models) == 1:
            yield _model(root.name, models[0].path, models[0].path, _versions(models[0].path))
        elif models:
            names = ", ".join(model.name for model in models)
            raise LoadError(f"{path} holds several models ({names}), so '{root.name}' names none.")


def _versions(folder: Path, strict: bool = True) -> dict[int, Path]:
    """A model's versions, or nothing if the folder is not a model."""
    try:
        children = _subfolders(folder)
    except LoadError:
        if strict:
            raise
        return {}
    numbered = (child for child in children if child.name.isascii() and child.name.isdigit())
    versions = {int(child.name): child for child in numbered if holds_layer(child)}
    return versions or ({1: folder} if holds_layer(folder) else {})


def _model(name: str, path: Path, folder: Path, versions: Mapping[int, Path]) -> ModelSource:
    try:
        settings = read_model_settings(folder)
    except LoadError as error:
        return ModelSource(name, path, problem=str(error))
    sources = {
        number: VersionSource(number, where, settings.of_engines(), fingerprint(where))
        for number, where in versions.items()
    }
    return ModelSource(name, path, sources, settings)


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if _is_folder(entry)]
    except OSError as error:
        raise LoadError(f"cannot read {folder}: {error.strerror}.") from error
    return [folder / name for name in sorted(names) if not name.startswith(".")]


def _files(folder: Path, depth: int) -> Iterator["os.DirEntry[str]"]:
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name.endswith(_UNRELATED):
            continue
        if not _is_folder(entry):
            yield entry
        elif depth:
            yield from _files(Path(entry.path), depth - 1)


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _stamp(entry: "os.DirEntry[str]") -> tuple[str, int, int, int] | None:
    try:
        status = entry.stat()
    except OSError:
        return None
    # The change time also moves when a copy puts the old modification time back.
    return entry.path, status.st_ino, status.st_size, status.st_ctime_ns
