"""Finds the models and versions that the served paths hold now. It loads nothing."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from jitserve.repository.model_settings import FILE_NAME, ModelSettings, read_model_settings
from jitserve_engines.errors import LoadError
from jitserve_engines.formats import find_layer, holds_layer

# Files that may keep changing beside a model without being part of it.
_UNRELATED = (".log", ".out", ".md", ".tmp", ".part", ".swp", "~", "__pycache__", FILE_NAME)
_MOST_FILES = 10_000

CODE_FILE = "functions.py"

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
    code: Path | None = None
    """Its own `functions.py`, or else the one above it."""
    has_layer: bool = True
    has_unread_code: bool = False
    """Whether its `functions.py` is left out. Its settings may still name those functions."""

    def has_changed(self) -> bool:
        return _fingerprint(self.path, self.code) != self.fingerprint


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
    left_out: frozenset[Path] = frozenset()
    """Each `functions.py` that would be served if Python were allowed."""


def scan(roots: Sequence[Root], allow_python: bool = False) -> Scan:
    models: dict[str, ModelSource] = {}
    unreadable, clashes = {}, []
    scanner = _Scanner(allow_python)
    for root in dict.fromkeys(roots):
        try:
            found = list(scanner.models(root))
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
    return Scan(models, unreadable, tuple(clashes), frozenset(scanner.left_out))


def _fingerprint(path: Path, code: Path | None) -> Fingerprint:
    """Changes whenever a file of the layer at `path`, or one beside its code, does.

    Symbolic links are followed.
    """
    if path.is_dir():
        files = _files(path, depth=2)
    else:
        stem = path.name.partition(".")[0]
        files = (file for file in _files(path.parent, depth=0) if file.name.startswith(stem))
    if code is not None and code.parent != path:
        files = chain(files, _files(code.parent, depth=2, without_versions=True))
    return frozenset(filter(None, map(_stamp, islice(files, _MOST_FILES))))


def _absolute(text: str) -> Path:
    """Links stay unresolved: they name the model, and may be swapped while it is served."""
    return Path(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100


class _Scanner:
    def __init__(self, allow_python: bool) -> None:
        self.left_out: set[Path] = set()
        self._allow_python = allow_python

    def models(self, root: Root) -> Iterator[ModelSource]:
        path = root.path
        if path.name == CODE_FILE and os.path.isfile(path):  # noqa: PTH113
            path = path.parent
        if not os.path.isdir(path):  # noqa: PTH112
            name = root.name or Path(find_layer(path).stem).name
            yield self._model(name, path, path.parent, {1: path})
            return
        if versions := self._versions(path):
            yield self._model(root.name or path.name, path, path, versions)
            # Code alone does not hide the models below it: they are probably what it calls.
            if any(map(holds_layer, versions.values())):
                return
        models = [
            self._model(child.name, child, child, found)
            for child in _subfolders(path)
            if child not in versions.values() and (found := self._versions(child, strict=False))
        ]
        if root.name is None or versions:
            yield from models
        elif len(models) == 1:
            yield replace(models[0], name=root.name)
        elif models:
            names = ", ".join(model.name for model in models)
            raise LoadError(f"{path} holds several models ({names}), so '{root.name}' names none.")

    def _versions(self, folder: Path, strict: bool = True) -> dict[int, Path]:
        """A model's versions, or nothing if the folder is not a model."""
        try:
            children = _subfolders(folder)
        except LoadError:
            if strict:
                raise
            return {}
        numbered = (child for child in children if _is_version(child.name))
        versions = {int(child.name): child for child in numbered if self._holds_model(child)}
        return versions or ({1: folder} if self._holds_model(folder) else {})

    def _holds_model(self, folder: Path) -> bool:
        return holds_layer(folder) or self._code(folder) is not None

    def _code(self, *folders: Path) -> Path | None:
        found = next(filter(os.path.isfile, (folder / CODE_FILE for folder in folders)), None)
        if found is None or self._allow_python:
            return found
        self.left_out.add(found)
        return None

    def _model(
        self, name: str, path: Path, folder: Path, versions: Mapping[int, Path]
    ) -> ModelSource:
        try:
            settings = read_model_settings(folder)
        except LoadError as error:
            return ModelSource(name, path, problem=str(error))
        sources = {}
        for number, where in versions.items():
            code = self._code(where, folder)
            has_layer = code is None or not where.is_dir() or holds_layer(where)
            unread = not self.left_out.isdisjoint((where / CODE_FILE, folder / CODE_FILE))
            stamps = _fingerprint(where, code)
            sources[number] = VersionSource(
                number, where, settings.of_engines(), stamps, code, has_layer, unread
            )
        return ModelSource(name, path, sources, settings)


def _is_version(name: str) -> bool:
    return name.isascii() and name.isdigit()


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if _is_folder(entry)]
    except OSError as error:
        raise LoadError(f"cannot read {folder}: {error.strerror}.") from error
    return [folder / name for name in sorted(names) if not name.startswith(".")]


def _files(
    folder: Path, depth: int, without_versions: bool = False
) -> Iterator["os.DirEntry[str]"]:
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
        elif depth and not (without_versions and _is_version(entry.name)):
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
