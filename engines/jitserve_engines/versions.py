"""Finds the layer that a path means, where it may be a folder of versions."""

import os
from pathlib import Path

from jitserve_engines import formats


def find_files(path: str | os.PathLike[str], prefix: str | None = None) -> formats.LayerFiles:
    return formats.find_layer(_highest_version(Path(path).expanduser()), prefix)


def is_version(name: str) -> bool:
    return name.isascii() and name.isdigit()


def _highest_version(path: Path) -> Path:
    try:
        versions = [child for child in path.iterdir() if is_version(child.name) and child.is_dir()]
    except (OSError, ValueError):  # Not a folder; `find_layer` says what is wrong, if anything.
        return path
    return max(versions, key=lambda version: (int(version.name), version.name), default=path)
