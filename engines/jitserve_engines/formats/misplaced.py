"""Finds the files that Paddle 2 misplaces.

Given the relative prefix `out/model`, it puts the second function in `out/out`, the third in
`out/out/out`, and the attributes one level below the last. With any prefix, it saves `forward`
under the name of the function that sorts just before it.
"""

# ruff: noqa: PTH112, PTH114 (unlike those of Path, these checks never raise)

import os
from collections.abc import Iterator
from pathlib import Path

from jitserve_engines.formats.listing import Folder, ProgramFile, extends, is_leftover, list_folder

_SUFFIXES = (".pdmodel", ".pdiparams", ".meta")


def with_misplaced(folder: Folder, prefix: str) -> Folder:
    files, programs = dict(folder.files), list(folder.programs)
    for inner in map(list_folder, misplaced_folders(folder.path)):
        if inner.first(f"{prefix}.pdmodel", f"{prefix}.pdiparams.info"):
            break  # A copy of the model, not a part of it.
        for program in (each for each in inner.programs if each.kind == "legacy"):
            if program.path.name not in files:
                programs.append(program)
            elif _is_misnamed_forward(program, prefix) and f"{prefix}.pdmodel" not in files:
                programs.append(ProgramFile(prefix, "legacy", program.path))
                if weights := inner.first(f"{program.stem}.pdiparams"):
                    files[f"{prefix}.pdiparams"] = weights
        files = {**inner.files, **files}
    return Folder(folder.path, files, tuple(programs))


def misplaced_folders(folder: Path) -> Iterator[Path]:
    """The folders below a layer's own that may hold more of it, outermost first."""
    parts = folder.absolute().parts[1:]
    tails = (Path(*parts[n:]) for n in range(len(parts)))
    tail = next((t for t in tails if os.path.isdir(folder / t)), None) or _former_tail(folder)
    while tail and not os.path.islink(folder / tail) and os.path.isdir(folder / tail):
        folder /= tail
        yield folder


def _is_misnamed_forward(program: ProgramFile, prefix: str) -> bool:
    """For a program whose name repeats that of one further up."""
    return extends(program.stem, prefix) and program.stem.rpartition(".")[2] < "forward"


def _former_tail(folder: Path) -> Path | None:
    """The path under which a folder was saved, if it has since been moved or mounted elsewhere.

    One level does not count, because a function that was put aside in `old/` looks the same.
    """
    files, children = _entries(folder)
    stems = [name.removesuffix(".pdmodel") for name in files if name.endswith(".pdmodel")]
    if len(stems) != 1:
        return None
    for place in children:
        files, below = _entries(place)
        while not files and len(below) == 1:
            place = below[0]
            files, below = _entries(place)
        belongs = all(name.endswith(_SUFFIXES) and extends(name, stems[0]) for name in files)
        if files and belongs and place.parent != folder:
            return place.relative_to(folder)
    return None


def _entries(folder: Path) -> tuple[list[str], list[Path]]:
    """The names of its files, and its subfolders. Links are not followed."""
    try:
        with os.scandir(folder) as entries:
            own = (e for e in entries if e.name[0] != "." and not is_leftover(e.name))
            kinds = {e.name: e.is_dir(follow_symlinks=False) for e in own}
    except OSError:
        return [], []
    names = sorted(kinds)
    return [n for n in names if not kinds[n]], [folder / n for n in names if kinds[n]]
