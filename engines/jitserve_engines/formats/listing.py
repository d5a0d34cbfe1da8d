"""Lists the files of a folder, and tells which of them are programs."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from jitserve_engines.advice import path_hint
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.layer_files import Kind
from jitserve_engines.formats.opening import open_file

# In order of preference.
PROGRAM_SUFFIXES: dict[str, Kind] = {".json": "pir", ".pdmodel": "legacy", ".onnx": "onnx"}
# Paddle 1 gave programs and weights these names, without a suffix.
BARE_PROGRAM = "__model__"
BARE_WEIGHTS = ("__params__", "params", "__variables__")
# Paddle Inference writes these beside a model that it has run.
_LEFTOVERS = ("_optimized", "_opt_cache")


@dataclass(frozen=True)
class ProgramFile:
    stem: str
    kind: Kind
    path: Path


@dataclass(frozen=True)
class Folder:
    path: Path
    files: Mapping[str, Path]
    programs: tuple[ProgramFile, ...]

    def first(self, *names: str) -> Path | None:
        return next((self.files[name] for name in names if name in self.files), None)

    def ending_in(self, *suffixes: str) -> list[str]:
        return sorted(name for name in self.files if name.endswith(suffixes))


def extends(stem: str, prefix: str) -> bool:
    return stem == prefix or stem.startswith(f"{prefix}.")


def list_folder(path: Path, named: str = "") -> Folder:
    """A file that the user has `named` counts as a program if its suffix allows it."""
    try:
        with os.scandir(path) as entries:
            visible = (e for e in entries if not e.name.startswith(".") or e.name == named)
            names = frozenset(entry.name for entry in visible if not is_folder(entry))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        advice = path_hint(path) or " Check the path."
        raise LoadError(f"The folder {path} cannot be read: {cause}.{advice}") from error
    own = frozenset(name for name in names if not is_leftover(name) or is_leftover(named))
    folder = _folder(path, own, named)
    return folder if folder.programs or own == names else _folder(path, names, named)


def is_leftover(name: str) -> bool:
    """Whether a file or folder is a cache of Paddle Inference's, and no part of the model."""
    return name.partition(".")[0] in _LEFTOVERS


def _folder(path: Path, names: Collection[str], named: str) -> Folder:
    programs = []
    for name in sorted(names):
        file = path / name
        if name == BARE_PROGRAM or (name == "model" and any(n in names for n in BARE_WEIGHTS)):
            programs.append(ProgramFile(name, "legacy", file))
        elif (kind := PROGRAM_SUFFIXES.get(file.suffix)) and (
            kind != "pir" or name == named or _is_pir(file, names)
        ):
            programs.append(ProgramFile(file.stem, kind, file))
    return Folder(path, {name: path / name for name in names}, tuple(programs))


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _is_pir(path: Path, names: Collection[str]) -> bool:
    has_program = f"{path.stem}.pdmodel" in names or f"{path.stem}.onnx" in names
    if not has_program and (f"{path.stem}.pdiparams" in names or path.stem == BARE_PROGRAM):
        return True  # Even a broken one, so that reading it can say what is wrong.
    try:
        with open_file(path) as file:
            head = file.read(512)
            file.seek(max(file.seek(0, os.SEEK_END) - 512, 0))
            return b'"base_code"' in head + file.read()
    except LoadError:
        return False
