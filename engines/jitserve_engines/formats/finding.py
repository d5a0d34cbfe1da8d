"""Finds the files of a layer from a prefix, a file or a folder, mostly by their names."""

# ruff: noqa: PTH110, PTH112 (unlike those of Path, these checks never raise)

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from jitserve_engines.advice import path_hint
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.exported import is_marked
from jitserve_engines.formats.hub_folders import export_advice, list_layer_folder, plain_variant
from jitserve_engines.formats.layer_files import Kind, LayerFiles
from jitserve_engines.formats.listing import (
    BARE_PROGRAM,
    BARE_WEIGHTS,
    PROGRAM_SUFFIXES,
    Folder,
    ProgramFile,
    extends,
    list_folder,
)
from jitserve_engines.formats.misplaced import with_misplaced
from jitserve_engines.formats.opening import CHECKPOINT_ADVICE, file_within, open_file
from jitserve_engines.formats.overwriting import overwritten_function
from jitserve_engines.formats.programs import read_program

_COMPANION_SUFFIXES = (".pdiparams.info", ".pdiparams", ".meta")
_CHECKPOINT_SUFFIXES = (".pdparams", ".pdopt")


def holds_layer(folder: Path) -> bool:
    """Whether the folder's own files are meant as a model, even one that cannot load."""
    try:
        listing = list_layer_folder(folder)
    except LoadError:
        return False
    remains = listing.ending_in(".pdiparams", ".pdiparams.info", *_CHECKPOINT_SUFFIXES)
    return bool(listing.programs or remains or listing.first("__params__"))


def find_layer(path: str | os.PathLike[str], prefix: str | None = None) -> LayerFiles:
    """`prefix` picks one of several layers in a folder. Raises LoadError if there is not one."""
    path = Path(path)
    if os.path.isdir(path) and (holds_layer(path) or not _is_prefix(path)):
        folder = list_layer_folder(path)
        return _collect(folder, prefix or plain_variant(path, folder) or _only_prefix(folder), None)
    folder = list_folder(path.parent, named=path.name)
    if program := next((p for p in folder.programs if p.path == path), None):
        return _collect(folder, program.stem, program.kind)
    if path.name in folder.files and path.suffix in _CHECKPOINT_SUFFIXES:
        raise _checkpoint_error(path)
    if [program.path.name for program in folder.programs] == [f"{BARE_PROGRAM}.json"]:
        # With `separate_parameters`, Paddle names no file after the prefix that it was given.
        return replace(_collect(folder, BARE_PROGRAM, None), stem=path.name)
    is_companion = path.name in folder.files and not _is_prefix(path)
    return _collect(folder, (is_companion and _companion_stem(path.name)) or path.name, None)


def _is_prefix(path: Path) -> bool:
    try:
        return any(
            extends(program.stem, path.name) for program in list_folder(path.parent).programs
        )
    except LoadError:
        return False


def _companion_stem(name: str) -> str | None:
    return next((name.removesuffix(s) for s in _COMPANION_SUFFIXES if name.endswith(s)), None)


def _exported_prefix(program: ProgramFile) -> str | None:
    """`P.f.onnx` alone is `forward` of the prefix `P.f`, unless it was exported as `f`."""
    prefix, _, function = program.stem.rpartition(".")
    is_function = prefix and program.kind == "onnx" and is_marked(program.path, function)
    return prefix if is_function else None


def _only_prefix(folder: Folder) -> str:
    if not folder.programs:
        raise _no_program_error(folder, None)
    stems = {program.stem for program in folder.programs}
    stems |= set(filter(None, map(_companion_stem, folder.files)))
    stems |= set(filter(None, map(_exported_prefix, folder.programs)))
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


def _collect(folder: Folder, prefix: str, kind: Kind | None) -> LayerFiles:
    found = [p for p in folder.programs if extends(p.stem, prefix) and kind in (None, p.kind)]
    if not found:
        raise _no_program_error(folder, prefix)
    kind = next(k for k in PROGRAM_SUFFIXES.values() if any(p.kind == k for p in found))
    if kind == "legacy":
        folder = with_misplaced(folder, prefix)
    chosen = [p for p in folder.programs if extends(p.stem, prefix) and p.kind == kind]
    functions = _by_function(chosen, prefix)
    programs = {name: program.path for name, program in functions.items()}
    notes = []
    if passed_over := [p.path.name for p in found if p.kind != kind]:
        used = ", ".join(path.name for path in programs.values())
        notes.append(f"Using {used} in preference to {', '.join(passed_over)}.")
    stem = folder.path.absolute().name if prefix == BARE_PROGRAM else prefix
    files = LayerFiles(stem, kind, programs, tuple(programs.values()), tuple(notes))
    if kind == "onnx":
        return _with_paths(files, [path for p in programs.values() for path in _external_data(p)])
    files = _with_paddle_files(files, folder, prefix, functions)
    if kind == "legacy":
        return replace(files, overwritten=overwritten_function(files, folder))
    return files


def _by_function(programs: list[ProgramFile], prefix: str) -> dict[str, ProgramFile]:
    functions: dict[str, ProgramFile] = {}
    for program in programs:
        # Paddle 2 keeps the names of the functions before it: P.f.g is the function g.
        name = "forward" if program.stem == prefix else program.stem.rpartition(".")[2]
        if other := functions.get(name):
            raise LoadError(
                f"Function '{name}' is ambiguous: both {other.path} and {program.path.name} hold "
                "it. Remove the files that an earlier save left behind."
            )
        functions[name] = program
    return dict(sorted(functions.items(), key=lambda item: (item[0] != "forward", item[0])))


def _with_paths(files: LayerFiles, more: Collection[Path | None]) -> LayerFiles:
    return replace(files, paths=tuple(dict.fromkeys([*files.paths, *filter(None, more)])))


def _with_paddle_files(
    files: LayerFiles, folder: Folder, prefix: str, functions: dict[str, ProgramFile]
) -> LayerFiles:
    weights = {}
    for name, program in functions.items():
        is_bare = program.path.name == program.stem or program.stem == BARE_PROGRAM
        # Some Paddle 1 exports call their weights .pdparams. Reading refuses a real checkpoint.
        others = BARE_WEIGHTS if is_bare else (f"{program.stem}.pdparams",)
        if path := folder.first(f"{program.stem}.pdiparams", *others):
            weights[name] = path
    # Paddle 3 puts shared weights and attributes at the prefix, Paddle 2 at the last function.
    stems = sorted((program.stem for program in functions.values()), key=len, reverse=True)
    meta = folder.first(*(f"{stem}.meta" for stem in [*stems * (files.kind == "legacy"), prefix]))
    combined = folder.first(f"{meta.stem if meta else prefix}.pdiparams")
    if not meta and "forward" in functions:
        combined = None
    files = replace(files, weights=weights, combined_weights=combined, attributes=meta)
    if prefix == BARE_PROGRAM and not weights:
        program_path = next(iter(files.programs.values()))
        separate = [file_within(program_path, k) for k in read_program(program_path).parameters]
        files = _with_paths(files, [path for path in separate if os.path.exists(path)])
        return replace(files, separate_parameters=True)
    return _with_paths(files, [*weights.values(), combined, meta])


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

        return [path for path in external_files(model) if os.path.exists(path)]
    except LoadError:
        return []  # Reading the function reports this, unless it is excluded.


def _checkpoint_error(path: Path) -> LoadError:
    return LoadError(
        f"{path} is a training checkpoint: it holds weights but no program. {CHECKPOINT_ADVICE}"
    )


def _no_program_error(folder: Folder, prefix: str | None) -> LoadError:
    def matching(*suffixes: str) -> list[str]:
        return [n for n in folder.ending_in(*suffixes) if prefix is None or extends(n, prefix)]

    if weights := matching(".pdiparams", ".pdiparams.info", "__params__"):
        stem = _companion_stem(weights[0])
        expected = f"{stem}.json or {stem}.pdmodel" if stem else BARE_PROGRAM
        return LoadError(
            f"{folder.path / weights[0]} has no program beside it: {expected} is missing. "
            "Copy all of the model's files."
        )
    if checkpoints := matching(".pdparams") or matching(".pdopt"):
        return _checkpoint_error(folder.path / checkpoints[0])
    place = folder.path / prefix if prefix else folder.path
    others = sorted({program.stem for program in folder.programs})
    hint = f" The folder has the prefixes {', '.join(others)}." if others else export_advice(place)
    return LoadError(
        f"No model was found at {place}.{path_hint(place)} Give the prefix that was passed to "
        f"paddle.jit.save, a .json, .pdmodel or .onnx file, or the folder that holds them.{hint}"
    )
