"""Finds the models and versions that the served paths hold now. It loads nothing."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from jitserve.output.file_names import encodable
from jitserve.repository.scanning import omissions
from jitserve.repository.scanning.fingerprint import Fingerprint, fingerprint, stamps
from jitserve.repository.scanning.omissions import CODE_FILE as CODE_FILE
from jitserve.repository.settings.model import VERSION_KEYS, ModelSettings, read_model_settings
from jitserve.tasks.ocr.parts import TASK, are_parts
from jitserve_engines.errors import LoadError
from jitserve_engines.formats import find_layer, holds_layer
from jitserve_engines.formats.hub_folders import export_advice, holds_variants
from jitserve_engines.formats.opening import open_regular
from jitserve_engines.formats.versions import (
    ambiguous_versions,
    is_version,
    leaves_version_open,
    model_name,
    settings_files,
    subfolders,
    versions_in,
)

_MOST_REASONS = 3
_EXPECTED = (
    "Expected what paddle.jit.save wrote or an .onnx file, there or in a folder for each model."
)


@dataclass(frozen=True)
class Root:
    """Where a source's files lie, and the name that its model is given."""

    path: Path
    name: str | None = None


@dataclass(frozen=True)
class Obstacle:
    """Why something cannot be served now."""

    reason: str
    will_pass: bool = False
    """Whether it looks like a copy in progress, which the server waits for by itself."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", encodable(self.reason))


@dataclass(frozen=True)
class ScannedVersion:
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
    obstacle: Obstacle | None = None

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent


@dataclass(frozen=True)
class ScannedModel:
    name: str
    path: Path
    versions: Mapping[int, ScannedVersion] = field(default_factory=dict)
    settings: ModelSettings = field(default_factory=ModelSettings)
    obstacle: Obstacle | None = None
    """With one, nothing that is served changes."""
    settings_files: Fingerprint = frozenset()
    """Of the model and its versions, from before they were read."""
    home: str = ""
    """Where the folder that holds it really lies, behind any links."""
    is_implied: bool = False
    """Whether it has no files, and is served because its parts are."""


@dataclass(frozen=True)
class Scan:
    models: Mapping[str, ScannedModel]
    unreadable: Mapping[Path, str]
    """Roots that could not be read, with the reason. Their models are unknown, not gone."""
    clashes: tuple[str, ...]
    left_out: frozenset[Path] = frozenset()
    """Each `functions.py` that would be served if Python were allowed."""
    skipped: frozenset[str] = frozenset()
    """A sentence for each thing that looks like a model but is not served."""
    repositories: frozenset[Path] = frozenset()
    """The roots that hold model folders. Passed to the next scan, they stay repositories."""

    def why_empty(self, location: str) -> str:
        """One line, for a scan of `location` that found no model."""
        reasons = [*self.unreadable.values(), *sorted(self.skipped)[:_MOST_REASONS]] or [_EXPECTED]
        return " ".join([*[f"found no model in {location}."] * (not self.unreadable), *reasons])


def scan(
    roots: Sequence[Root], allow_python: bool = False, repositories: frozenset[Path] = frozenset()
) -> Scan:
    models: dict[str, ScannedModel] = {}
    unreadable, clashes = {}, []
    scanner = _Scanner(allow_python, repositories)
    for root in dict.fromkeys(roots):
        try:
            found = list(scanner.models(root))
        except LoadError as error:
            unreadable[root.path] = encodable(str(error))
            continue
        for model in found:
            if (other := models.setdefault(model.name, model)).path != model.path:
                clash = (
                    f"two models are named '{model.name}': {other.path} and {model.path}. "
                    "Rename one, or name it with NAME=PATH."
                )
                clashes.append(clash)
                models[model.name] = ScannedModel(model.name, other.path, obstacle=Obstacle(clash))
    notes = frozenset(scanner.left_out), frozenset(scanner.skipped)
    return Scan(models, unreadable, tuple(clashes), *notes, frozenset(scanner.repositories))


class _Scanner:
    def __init__(self, allow_python: bool, repositories: frozenset[Path]) -> None:
        self.left_out: set[Path] = set()
        self.skipped: set[str] = set()
        self.repositories = set(repositories)
        self._allow_python = allow_python

    def models(self, root: Root) -> Iterator[ScannedModel]:
        path = root.path
        if path.name == CODE_FILE and os.path.isfile(path):  # noqa: PTH113
            path = path.parent
        if not os.path.isdir(path):  # noqa: PTH112
            name = root.name or Path(find_layer(path).stem).name
            yield self._model(name, path, {1: path})
            return
        if root.name is None and (loose := _loose_parts(path)):
            yield from (self._model(file.stem, file, {1: file}) for file in loose)
            return
        versions, children = self._divide(path)
        for folder, found in {path: versions, **children}.items():
            if found and not (folder == path and children):  # Those are served beside its code.
                self.skipped.update(omissions.in_model(folder, found))
        if versions:
            yield self._model(root.name or model_name(path), path, versions)
        models = [self._model(child.name, child, found) for child, found in children.items()]
        if root.name is None or versions:
            yield from models
        elif len(models) == 1:
            yield replace(models[0], name=root.name)
        elif models:
            names = ", ".join(model.name for model in models)
            raise LoadError(f"{path} holds several models ({names}), so '{root.name}' names none.")

    def _divide(self, root: Path) -> tuple[dict[int, Path], dict[Path, dict[int, Path]]]:
        """The root's own versions if it is a model, and those of the models below it."""
        own = self._versions(root)
        children = {
            child: {} if is_version(child.name) else self._versions(child, strict=False)
            for child in subfolders(root)
            if child not in own.values() and not holds_variants(child)
        }
        models = {child: versions for child, versions in children.items() if versions}
        # Code alone does not hide the models below it: they are probably what it calls.
        has_layer = any(map(holds_layer, own.values()))
        is_stray = root in self.repositories or (bool(models) and not _is_meant_as_model(root, own))
        if has_layer and not is_stray:
            return own, {}
        if has_layer:
            self.skipped.add(f"{root} is a repository, so a layer at its top is not served.")
        if not own and not models and export_advice(root):
            self.skipped.update(omissions.without_model(root))
        for child in children.keys() - models.keys():
            if child / CODE_FILE not in self.left_out and not child.name.startswith("_"):
                self.skipped.update(omissions.without_model(child))
        if has_layer or not own:
            self.skipped.update(omissions.in_repository(root))
        if models:
            self.repositories.add(root)
        return {} if has_layer else own, models

    def _versions(self, folder: Path, strict: bool = True) -> dict[int, Path]:
        """A model's versions, or nothing if the folder is not a model."""
        try:
            return versions_in(folder, self._holds_model)
        except LoadError:
            if strict:
                raise
            return {} if folder.name == "lost+found" else {1: folder}  # Its load will say why.

    def _holds_model(self, folder: Path) -> bool:
        return holds_layer(folder) or self._code(folder) is not None or _joins_parts(folder)

    def _code(self, *folders: Path) -> Path | None:
        found = next(filter(os.path.lexists, (folder / CODE_FILE for folder in folders)), None)
        if found is None or self._allow_python:
            return found
        self.left_out.add(found)
        return None

    def _model(self, name: str, path: Path, versions: Mapping[int, Path]) -> ScannedModel:
        model = ScannedModel(encodable(name), path)
        try:
            files = {place: settings_files(place) for place in {path, *versions.values()}}
            model = replace(model, settings_files=stamps(chain(*files.values())))
            settings = read_model_settings(path) if files[path] else model.settings
            is_version_itself = path in versions.values()
            ambiguous = {} if is_version_itself else ambiguous_versions(path, self._holds_model)
        except LoadError as error:
            return replace(model, obstacle=Obstacle(str(error)))
        if files[path] and _joins_parts(path):
            settings = settings.model_copy(update={"task": TASK})
        model = replace(model, settings=settings)
        if not leaves_version_open(path):
            model = replace(model, settings=settings.of_engines())
        found = {
            n: self._version(model, n, at, files[at] != files[path]) for n, at in versions.items()
        }
        for number in ambiguous.keys() & found.keys():
            found[number] = replace(found[number], obstacle=Obstacle(ambiguous[number]))
        return replace(model, versions=found)

    def _version(
        self, model: ScannedModel, number: int, path: Path, has_settings: bool
    ) -> ScannedVersion:
        above = model.path if leaves_version_open(model.path) else model.path.parent
        code = self._code(path, above)
        needs_layer = code is None and model.settings.task != TASK
        scanned = ScannedVersion(
            number,
            path,
            model.settings.of_engines(),
            fingerprint(path, code),
            code,
            has_layer=needs_layer or not path.is_dir() or holds_layer(path),
            has_unread_code=not self.left_out.isdisjoint((path / CODE_FILE, above / CODE_FILE)),
        )
        try:
            if code is not None:
                with open_regular(code):
                    pass
            return (
                replace(scanned, settings=self._settings_of(model, path))
                if has_settings
                else scanned
            )
        except LoadError as error:
            return replace(scanned, obstacle=Obstacle(str(error)))

    def _settings_of(self, model: ScannedModel, version: Path) -> ModelSettings:
        own = read_model_settings(version)
        if keys := [k for k in VERSION_KEYS if getattr(own, k) != getattr(model.settings, k)]:
            file = settings_files(version)[-1]
            note = f"{file} cannot choose versions. Set `{keys[0]}` in {model.path}."
            self.skipped.add(note)
        return own.of_engines()


def _joins_parts(folder: Path) -> bool:
    """Whether its settings alone make it an OCR model. Under that name, any settings do."""
    if is_version(folder.name) or not folder.is_dir():
        return False
    try:
        if not settings_files(folder) or versions_in(folder):
            return False
        if read_model_settings(folder).task == TASK:
            return True
    except LoadError:
        pass  # Served under that name, it shows the error.
    has_code = any(folder.glob(CODE_FILE)) or any(folder.glob(f"*/{CODE_FILE}"))
    return folder.name == TASK and not has_code


def _loose_parts(folder: Path) -> list[Path]:
    """Its ONNX files, if they are OCR's parts side by side, as RapidOCR ships them."""
    files = sorted(folder.glob("[!.]*.onnx"))
    return files if are_parts(file.stem for file in files) and not settings_files(folder) else []


def _is_meant_as_model(folder: Path, versions: Mapping[int, Path]) -> bool:
    """Beside model folders, a lone weights file or checkpoint is only a stray."""
    if folder not in versions.values() or settings_files(folder):
        return True
    try:
        find_layer(folder)
    except LoadError:
        return False
    return True
