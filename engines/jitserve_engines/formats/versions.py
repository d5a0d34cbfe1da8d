"""The one rule for which version of which model a path means.

A model's versions are its numbered folders that hold a model. Without any, the folder itself is
version 1. What lies below a version, such as a checkpoint named after its step, is never another.
"""

# ruff: noqa: PTH112 (unlike those of Path, these checks never raise)

import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from jitserve_engines import formats
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.declarations import Declarations, by_function
from jitserve_engines.formats.listing import extends, is_folder, is_leftover
from jitserve_engines.formats.settings_file import FILE_NAME, read_tables, settings_file


def find_files(
    path: str | os.PathLike[str], prefix: str | None = None, declared: Declarations | None = None
) -> formats.LayerFiles:
    """Without `declared`, the model's `jitserve.toml` says what the files do not."""
    path = Path(path).expanduser()
    table = {} if declared else read_tables(settings_files(path))
    pinned = pinned_versions(table.get("versions")) if leaves_version_open(path) else None
    version = _meant_version(path, pinned)
    table = {} if declared else read_tables(settings_files(version))
    meant = table.get("prefix") if isinstance(table.get("prefix"), str) else None
    files = formats.find_layer(version, prefix or meant)
    if meant and not extends(files.stem, meant) and (prefix or not os.path.isdir(path)):
        table = {}  # It is about another layer in the folder.
    return dataclasses.replace(files, declared=declared or _declarations(table))


def is_version(name: str) -> bool:
    return name.isascii() and name.isdigit()


def versions_in(
    folder: Path, holds_model: Callable[[Path], bool] = formats.holds_layer
) -> dict[int, Path]:
    """Nothing if it is no model. Raises `LoadError` if it cannot be read."""
    name = _normalised(folder).name
    if is_version(name) and holds_model(folder):
        return {int(name): folder}
    numbered = (child for child in subfolders(folder) if is_version(child.name))
    # One that cannot be read may hold a model, and must not pass for empty.
    found = {int(c.name): c for c in numbered if holds_model(c) or not _is_readable(c)}
    return found or ({1: folder} if holds_model(folder) else {})


def ambiguous_versions(
    folder: Path, holds_model: Callable[[Path], bool] = formats.holds_layer
) -> dict[int, str]:
    """The refusal of each number that several folders have, as `01` and `1`. Raises `LoadError`."""
    by_number = defaultdict(list)
    for child in subfolders(folder):
        if is_version(child.name):
            by_number[int(child.name)].append(child)
    shared = {n: list(filter(holds_model, each)) for n, each in by_number.items() if each[1:]}
    return {
        number: f"{' and '.join(map(str, places))} are each version {number}. Keep one of them."
        for number, places in shared.items()
        if places[1:]
    }


def preferred(numbers: Iterable[int], pinned: Collection[int] | None) -> list[int]:
    """Those that may be served, highest first."""
    return sorted((n for n in numbers if pinned is None or n in pinned), reverse=True)


def pinned_versions(setting: Any) -> list[int] | None:
    """The value of `versions`. Routes give them as strings, so people write them that way too."""
    if setting is None:
        return None
    items = setting if isinstance(setting, list) else [setting]
    if not items or not all(type(item) in (int, str) and is_version(str(item)) for item in items):
        raise LoadError(f"{FILE_NAME}: 'versions' is {setting!r}, expected a list of versions.")
    return list(map(int, items))


def leaves_version_open(path: Path) -> bool:
    """Whether it is a model's folder. A path that is more precise wins over the settings."""
    return os.path.isdir(path) and not is_version(_normalised(path).name)


def model_name(folder: Path) -> str:
    """A version has the name of its model."""
    names = reversed(_normalised(folder).parts[1:])
    return next((name for name in names if not is_version(name)), "model")


def settings_files(path: Path) -> list[Path]:
    """Each `jitserve.toml` for a path. A version has its model's, and then its own."""
    folder = (path if os.path.isdir(path) else path.parent).absolute()
    named = _normalised(folder)
    folders = (named.parent, folder) if is_version(named.name) else (folder,)
    return list(filter(None, map(settings_file, folders)))


def subfolders(folder: Path) -> list[Path]:
    """Those that may be models or versions. Raises `LoadError`."""
    try:
        with os.scandir(folder) as entries:
            names = [each.name for each in entries if is_folder(each)]
    except OSError as error:
        raise LoadError(f"cannot read {folder}: {error.strerror}.") from error
    return [folder / name for name in sorted(names) if name[0] != "." and not is_leftover(name)]


def _meant_version(path: Path, pinned: Collection[int] | None) -> Path:
    """Where there is none, `find_layer` says what is wrong with the path itself."""
    versions = versions_in(path) if os.path.isdir(path) else {}
    if not versions:
        return path
    if not (numbers := preferred(versions, pinned)):
        raise LoadError(f"{path}: no version that {FILE_NAME} pins has a folder.")
    if versions[numbers[0]] != path and (refusal := ambiguous_versions(path).get(numbers[0])):
        raise LoadError(refusal)
    return versions[numbers[0]]


def _normalised(path: Path) -> Path:
    """`.` and `..` have no name. Links stay unresolved, since they name the model."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _is_readable(folder: Path) -> bool:
    try:
        subfolders(folder)
    except LoadError:
        return False
    return True


def _declarations(table: Mapping[str, Any]) -> Declarations:
    shapes, outputs = by_function(table, "shapes"), by_function(table, "outputs")
    return Declarations.checked(table.get("skip_forward", False), shapes, outputs)
