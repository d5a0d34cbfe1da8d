"""Finds and reads `jitserve.toml`."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jitserve_engines.errors import LoadError
from jitserve_engines.formats.opening import read_bytes
from jitserve_engines.text import decode_text

FILE_NAME = "jitserve.toml"
# Editors that hide suffixes add one of their own.
_SPELLINGS = (FILE_NAME, f"{FILE_NAME}.txt", f"{FILE_NAME}.toml")


def is_settings_name(name: str) -> bool:
    return name.strip().lower() in _SPELLINGS


def settings_file(folder: Path) -> Path | None:
    """The exact name wins over other spellings. Raises `LoadError` if that leaves several."""
    if os.path.lexists(folder / FILE_NAME):
        return folder / FILE_NAME
    try:
        names = sorted(filter(is_settings_name, os.listdir(folder)))  # noqa: PTH208
    except OSError:
        return None  # Listing the model's files says why.
    if len(names) > 1:
        raise LoadError(f"{folder} has {' and '.join(names)}. Keep one, and name it {FILE_NAME}.")
    return folder / names[0] if names else None


def read_tables(files: Iterable[Path]) -> dict[str, Any]:
    """Their keys, unchecked. A later file overrides an earlier one, key by key."""
    table: dict[str, Any] = {}
    for path in files:
        try:
            own = tomllib.loads(decode_text(read_bytes(path, may_be_empty=True)))
        except (ValueError, RecursionError) as error:
            raise LoadError(f"{path} is not valid TOML in UTF-8: {error}.") from error
        table = _merged(table, own)
    return table


def _merged(base: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    tables = (key for key in own if type(own[key]) is type(base.get(key)) is dict)
    return {**base, **own, **{key: _merged(base[key], own[key]) for key in tables}}
