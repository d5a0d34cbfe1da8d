"""A sentence for each thing that looks as if it were meant to be served, but is not."""

# ruff: noqa: PTH110 (unlike that of Path, this check never raises)

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from jitserve_engines.errors import LoadError
from jitserve_engines.formats import holds_layer, misplaced_folders
from jitserve_engines.formats.hub_folders import export_advice, holds_variants
from jitserve_engines.formats.settings_file import FILE_NAME, is_settings_name, settings_file
from jitserve_engines.formats.versions import is_version, subfolders, versions_in

CODE_FILE = "functions.py"

_LIKE_SETTINGS = re.compile(r"[ .]*jit[-_]?serve.*\.(to?ml|ya?ml|json|ini|cfg|conf|txt).*", re.I)
_LIKE_CODE = re.compile(r"[ .]*functions?([ .(].*)?\.(py|txt|ipynb).*", re.I)
_EDITORS_OWN = ("~", ".swp", ".swo")
_MOST_FOLDERS_SEARCHED = 20


def in_model(folder: Path, versions: Mapping[int, Path]) -> Iterator[str]:
    places = dict.fromkeys((folder, *versions.values()))
    for place in places:
        yield from _among_files(place)
    if folder not in versions.values() and holds_layer(folder):
        yield f"{folder} has numbered folders, so a layer at its top is not served."
    for child in _subfolders(folder):
        if child in places or any(each.is_relative_to(child) for each in misplaced_folders(folder)):
            continue
        if not is_version(child.name):
            if holds_layer(child) and not holds_variants(child):
                yield f"{child} is not served: only numbered folders are versions of {folder}."
        elif not holds_layer(child):
            yield from without_model(child)


def in_repository(folder: Path) -> Iterator[str]:
    yield from _among_files(folder)
    for name in filter(is_settings_name, _names(folder)):
        yield f"{folder / name} is not read, because it is in no model's folder."


def without_model(folder: Path) -> Iterator[str]:
    yield from _among_files(folder)
    for child in _subfolders(folder)[:_MOST_FOLDERS_SEARCHED]:
        with contextlib.suppress(LoadError):
            if versions_in(child):
                yield f"{child} is not served, because it lies too deep. Move its files up."
                return
    deeper = "" if is_version(folder.name) else ", in itself or in a numbered folder"
    yield f"{folder} holds no model{deeper}.{export_advice(folder)}"


def _among_files(folder: Path) -> Iterator[str]:
    names = _names(folder)
    for name in (each for each in names if not each.endswith(_EDITORS_OWN)):
        path = folder / name
        if _LIKE_SETTINGS.fullmatch(name) and not _is_read_as_settings(path):
            yield f"{path} is not read, because settings are read from {FILE_NAME}."
        elif _LIKE_CODE.fullmatch(name) and not _is_code(name, names):
            yield f"{path} is not imported, because Python functions are read from {CODE_FILE}."
        elif names[name] and not os.path.exists(path):
            yield f"{path} is a link to {os.path.realpath(path)}, where there is nothing."


def _is_read_as_settings(path: Path) -> bool:
    try:
        return settings_file(path.parent) == path
    except LoadError:
        return True  # The error names it.


def _is_code(name: str, names: Mapping[str, bool]) -> bool:
    """Beside the real one, `function.py` is a module that it may import."""
    return CODE_FILE in names and name in (CODE_FILE, "function.py")


def _names(folder: Path) -> dict[str, bool]:
    """Each with whether it is a link."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_symlink() for entry in entries}
    except OSError:
        return {}


def _subfolders(folder: Path) -> list[Path]:
    try:
        return subfolders(folder)
    except LoadError:
        return []
