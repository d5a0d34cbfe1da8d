"""Finds the layer that a path means, where it may be a folder of versions."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jitserve_engines import formats
from jitserve_engines.declarations import Declarations, by_function, read_table
from jitserve_engines.formats.listing import extends


def find_files(
    path: str | os.PathLike[str], prefix: str | None = None, declared: Declarations | None = None
) -> formats.LayerFiles:
    """Without `declared`, the model's `jitserve.toml` says what the files do not."""
    path = Path(path).expanduser()
    table = {} if declared else _own_table(path)
    meant = table.get("prefix") if isinstance(table.get("prefix"), str) else None
    files = formats.find_layer(_highest_version(path), prefix or meant)
    if meant and not extends(files.stem, meant) and (prefix or not os.path.isdir(path)):  # noqa: PTH112
        table = {}  # It is about another layer in the folder.
    return dataclasses.replace(files, declared=declared or _declarations(table))


def is_version(name: str) -> bool:
    return name.isascii() and name.isdigit()


def _highest_version(path: Path) -> Path:
    try:
        versions = [child for child in path.iterdir() if is_version(child.name) and child.is_dir()]
    except (OSError, ValueError):  # Not a folder; `find_layer` says what is wrong, if anything.
        return path
    return max(versions, key=lambda version: (int(version.name), version.name), default=path)


def _own_table(path: Path) -> Mapping[str, Any]:
    """A version shares the settings of its model."""
    folder = (path if os.path.isdir(path) else path.parent).absolute()  # noqa: PTH112
    if not os.path.isdir(folder):  # noqa: PTH112
        return {}
    table = read_table(folder.parent) if is_version(folder.name) else None
    return table or read_table(folder) or {}


def _declarations(table: Mapping[str, Any]) -> Declarations:
    shapes, outputs = by_function(table, "shapes"), by_function(table, "outputs")
    return Declarations.checked(table.get("skip_forward", False), shapes, outputs)
