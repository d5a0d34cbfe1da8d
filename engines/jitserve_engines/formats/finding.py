"""Finds the files of a layer from a prefix, a file or a folder, mostly by their names."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from jitserve_engines.errors import LoadError
from jitserve_engines.formats.layer_files import Kind, LayerFiles
from jitserve_engines.formats.opening import CHECKPOINT_ADVICE, file_within, open_file
from jitserve_engines.formats.programs import read_program

# In order of preference.
_PROGRAM_SUFFIXES: dict[str, Kind] = {".json": "pir", ".pdmodel": "legacy", ".onnx": "onnx"}
_COMPANION_SUFFIXES = (".pdiparams.info", ".pdiparams", ".meta")
_CHECKPOINT_SUFFIXES = (".pdparams", ".pdopt")
# Paddle 1 gave programs and weights these names, without a suffix.
_BARE_PROGRAM = "__model__"
_BARE_WEIGHTS = ("__params__", "params", "__variables__")


@dataclass(frozen=True)
class _ProgramFile:
    stem: str
    kind: Kind
    path: Path


@dataclass(frozen=True)
class _Folder:
    path: Path
    names: frozenset[str]
    programs: tuple[_ProgramFile, ...]

    def first(self, *names: str) -> Path | None:
        return next((self.path / name for name in names if name in self.names), None)

    def ending_in(self, *suffixes: str) -> list[str]:
        return sorted(name for name in self.names if name.endswith(suffixes))


def holds_layer(folder: Path) -> bool:
    """Whether the folder's own files are meant as a model, even one that cannot load."""
    try:
        listing = _list(folder)
    except LoadError:
        return False
    remains = listing.ending_in(".pdiparams", ".pdiparams.info", *_CHECKPOINT_SUFFIXES)
    return bool(listing.programs or remains or listing.first("__params__"))


def find_layer(path: str | os.PathLike[str], prefix: str | None = None) -> LayerFiles:
    """`prefix` picks one of several layers in a folder. Raises LoadError if there is not one."""
    path = Path(path)
    if os.path.isdir(path) and (holds_layer(path) or not _is_prefix(path)):  # noqa: PTH112
        folder = _list(path)
        return _collect(folder, prefix or _only_prefix(folder), None)
    folder = _list(path.parent, named=path.name)
    if program := next((p for p in folder.programs if p.path == path), None):
        return _collect(folder, program.stem, program.kind)
    if path.name in folder.names and path.suffix in _CHECKPOINT_SUFFIXES:
        raise _checkpoint_error(path)
    is_companion = path.name in folder.names and not _is_prefix(path)
    return _collect(folder, (is_companion and _companion_stem(path.name)) or path.name, None)


def _is_prefix(path: Path) -> bool:
    try:
        return any(_extends(program.stem, path.name) for program in _list(path.parent).programs)
    except LoadError:
        return False


def _extends(stem: str, prefix: str) -> bool:
    return stem == prefix or stem.startswith(f"{prefix}.")


def _companion_stem(name: str) -> str | None:
    return next((name.removesuffix(s) for s in _COMPANION_SUFFIXES if name.endswith(s)), None)


def _list(path: Path, named: str = "") -> _Folder:
    """A file that the user has `named` counts as a program if its suffix allows it."""
    try:
        with os.scandir(path) as entries:
            visible = (e for e in entries if not e.name.startswith(".") or e.name == named)
            names = frozenset(entry.name for entry in visible if not _is_folder(entry))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise LoadError(f"The folder {path} cannot be read: {cause}. Check the path.") from error
    programs = []
    for name in sorted(names):
        file = path / name
        if name == _BARE_PROGRAM or (name == "model" and not names.isdisjoint(_BARE_WEIGHTS)):
            programs.append(_ProgramFile(name, "legacy", file))
        elif (kind := _PROGRAM_SUFFIXES.get(file.suffix)) and (
            kind != "pir" or name == named or _is_pir(file, names)
        ):
            programs.append(_ProgramFile(file.stem, kind, file))
    return _Folder(path, names, tuple(programs))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _is_pir(path: Path, names: Collection[str]) -> bool:
    has_rival = f"{path.stem}.pdmodel" in names or f"{path.stem}.onnx" in names
    if not has_rival and (f"{path.stem}.pdiparams" in names or path.stem == _BARE_PROGRAM):
        return True  # Even a broken one, so that reading it can say what is wrong.
    try:
        with open_file(path) as file:
            head = file.read(512)
            file.seek(max(file.seek(0, os.SEEK_END) - 512, 0))
            return b'"base_code"' in head + file.read()
    except LoadError:
        return False


def _only_prefix(folder: _Folder) -> str:
    if not folder.programs:
        raise _no_program_error(folder, None)
    stems = {program.stem for program in folder.programs}
    stems |= set(filter(None, map(_companion_stem, folder.names)))
    prefixes = sorted({_shortest(program.stem, stems) for program in folder.programs})
    if len(prefixes) == 1:
        return prefixes[0]
    # A layer without `forward` may have no file that is named after its prefix alone.
    parents = {prefix.rpartition(".")[0] for prefix in prefixes}
    if len(parents) == 1 and all(p.rpartition(".")[2].isidentifier() for p in prefixes):
        shared = parents.pop()
        if shared:
            return shared
    raise LoadError(
        f"{folder.path} holds several models, with the prefixes {', '.join(prefixes)}. Give the "
        "path of one, set `prefix` in jitserve.toml, or move each into its own folder."
    )


def _shortest(stem: str, stems: Collection[str]) -> str:
    parts = stem.split(".")
    return next(s for n in range(len(parts)) if (s := ".".join(parts[: n + 1])) in stems)


def _collect(folder: _Folder, prefix: str, kind: Kind | None) -> LayerFiles:
    found = [p for p in folder.programs if _extends(p.stem, prefix) and kind in (None, p.kind)]
    if not found:
        raise _no_program_error(folder, prefix)
    kind = next(k for k in _PROGRAM_SUFFIXES.values() if any(p.kind == k for p in found))
    functions = _by_function([p for p in found if p.kind == kind], prefix)
    programs = {name: program.path for name, program in functions.items()}
    notes = []
    if passed_over := [p.path.name for p in found if p.kind != kind]:
        chosen = ", ".join(path.name for path in programs.values())
        notes.append(f"Using {chosen} in preference to {', '.join(passed_over)}.")
    stem = folder.path.absolute().name if prefix == _BARE_PROGRAM else prefix
    files = LayerFiles(stem, kind, programs, tuple(programs.values()), tuple(notes))
    if kind == "onnx":
        return _with_paths(files, [path for p in programs.values() for path in _external_data(p)])
    return _with_paddle_files(files, folder, prefix, functions)


def _by_function(programs: list[_ProgramFile], prefix: str) -> dict[str, _ProgramFile]:
    functions: dict[str, _ProgramFile] = {}
    for program in programs:
        # Paddle 2 keeps the names of the functions before it: P.f.g is the function g.
        name = "forward" if program.stem == prefix else program.stem.rpartition(".")[2]
        if rival := functions.get(name):
            raise LoadError(
                f"Function '{name}' is ambiguous: both {rival.path} and {program.path.name} hold "
                "it. Remove the files that an earlier save left behind."
            )
        functions[name] = program
    return dict(sorted(functions.items(), key=lambda item: (item[0] != "forward", item[0])))


def _with_paths(files: LayerFiles, more: Collection[Path | None]) -> LayerFiles:
    return replace(files, paths=tuple(dict.fromkeys([*files.paths, *filter(None, more)])))


def _with_paddle_files(
    files: LayerFiles, folder: _Folder, prefix: str, functions: dict[str, _ProgramFile]
) -> LayerFiles:
    weights = {}
    for name, program in functions.items():
        is_bare = program.path.name == program.stem or program.stem == _BARE_PROGRAM
        if path := folder.first(f"{program.stem}.pdiparams", *(_BARE_WEIGHTS if is_bare else ())):
            weights[name] = path
    # Paddle 3 puts shared weights and attributes at the prefix, Paddle 2 at the last function.
    stems = sorted((program.stem for program in functions.values()), key=len, reverse=True)
    meta = folder.first(*(f"{stem}.meta" for stem in [*stems * (files.kind == "legacy"), prefix]))
    if not meta and files.kind == "legacy":
        meta = _misplaced_meta(folder.path, f"{stems[0]}.meta")
    combined = folder.first(f"{meta.stem if meta else prefix}.pdiparams")
    if not meta and "forward" in functions:
        combined = None
    files = replace(files, weights=weights, combined_weights=combined, attributes=meta)
    if prefix == _BARE_PROGRAM and not weights:
        program_path = next(iter(files.programs.values()))
        separate = [file_within(program_path, k) for k in read_program(program_path).parameters]
        files = _with_paths(files, [path for path in separate if os.path.exists(path)])  # noqa: PTH110
        return replace(files, separate_parameters=True)
    return _with_paths(files, [*weights.values(), combined, meta])


def _misplaced_meta(folder: Path, name: str) -> Path | None:
    """Given the relative prefix `a/b/model`, Paddle 2 writes `a/b/a/b/model.meta`."""
    parts = folder.absolute().parts[1:]
    places = (folder.joinpath(*parts[n:]) for n in range(len(parts)))
    found = (place for place in places if os.path.isfile(place / name))  # noqa: PTH113
    return next((place / name for place in found if not holds_layer(place)), None)


def _external_data(model: Path) -> list[Path]:
    """Most models have none, which shows without importing onnx or parsing anything."""
    key, tail = b"\x08location", b""
    try:
        with open_file(model) as file:
            while (chunk := file.read(1 << 20)) and key not in tail + chunk:
                tail = chunk[-len(key) :]
        if not chunk:
            return []
        from jitserve_engines.formats.onnx_file import external_files

        return [path for path in external_files(model) if os.path.exists(path)]  # noqa: PTH110
    except LoadError:
        return []  # Reading the function reports this, unless it is excluded.


def _checkpoint_error(path: Path) -> LoadError:
    return LoadError(
        f"{path} is a training checkpoint: it holds weights but no program. {CHECKPOINT_ADVICE}"
    )


def _no_program_error(folder: _Folder, prefix: str | None) -> LoadError:
    def matching(*suffixes: str) -> list[str]:
        return [n for n in folder.ending_in(*suffixes) if prefix is None or _extends(n, prefix)]

    if weights := matching(".pdiparams", ".pdiparams.info", "__params__"):
        stem = _companion_stem(weights[0])
        expected = f"{stem}.json or {stem}.pdmodel" if stem else _BARE_PROGRAM
        return LoadError(
            f"{folder.path / weights[0]} has no program beside it: {expected} is missing. "
            "Copy all of the model's files."
        )
    if checkpoints := matching(".pdparams") or matching(".pdopt"):
        return _checkpoint_error(folder.path / checkpoints[0])
    place = folder.path / prefix if prefix else folder.path
    others = sorted({program.stem for program in folder.programs})
    hint = f" The folder has the prefixes {', '.join(others)}." if others else ""
    return LoadError(
        f"No model was found at {place}. Give the prefix that was passed to paddle.jit.save, "
        f"a .json, .pdmodel or .onnx file, or the folder that holds them.{hint}"
    )
