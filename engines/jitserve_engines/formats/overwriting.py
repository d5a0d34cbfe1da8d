"""Finds the function over which Paddle 2 saved `forward`.

It saves functions in name order, and `forward` under the file name of the one before it. With a
relative prefix that file lands in another folder (see `misplaced.py`). Otherwise it replaces that
function, and the files look like those of `skip_forward=True`.
"""

import filecmp
from collections.abc import Collection
from pathlib import Path

from jitserve_engines.errors import LoadError
from jitserve_engines.formats.layer_files import LayerFiles
from jitserve_engines.formats.listing import Folder
from jitserve_engines.formats.misplaced import misplaced_folders


def overwritten_function(files: LayerFiles, folder: Folder) -> str | None:
    """The function whose file holds `forward`, if the layer was saved with one."""
    programs = files.programs
    earlier = [
        name
        for name, path in programs.items()
        if name < "forward" and not _is_prefix(path.stem, folder)
    ]
    is_scattered = len({path.parent for path in files.paths}) > 1
    forward = programs.get("forward")
    if forward is None:
        return None if is_scattered else max(earlier, default=None)
    if forward.stem != files.stem:  # It was found under another's name, in a folder of its own.
        return None
    # One save never gives both. So `forward` is left from an earlier save, or its file is really a
    # function's, or the files were saved one by one.
    stems = [forward.stem.rsplit(".", count)[0] for count in range(forward.stem.count(".") + 1)]
    is_known_save = any(_is_prefix(stem, folder) for stem in stems)
    if is_scattered:  # Where it began in this folder, the files below are at their right depths.
        return None if is_known_save else max(earlier, default=None)
    if not is_known_save:
        return None
    if others := [name for name in earlier if not _is_copy(programs[name], forward)]:
        return max(others)
    is_function = not _is_prefix(forward.stem, folder) and forward.stem.split(".")[-1] < "forward"
    return "forward" if is_function and not any(misplaced_folders(folder.path)) else None


def refuse_overwritten(files: LayerFiles, exclude: Collection[str]) -> None:
    """Raises `LoadError` if a function that is not excluded may give `forward`'s answers."""
    name = files.overwritten
    if name is None or name in exclude or files.declared.skip_forward:
        return
    path = files.programs[name]
    saved_as = path.stem.rpartition(".")[2]
    raise LoadError(
        f"Function '{saved_as}' may give the answers of 'forward': Paddle 2 saves 'forward' over "
        f"the function whose name sorts just before it, here {path.name}. If the layer was saved "
        "with skip_forward=True, say so: set `skip_forward = true` in jitserve.toml, or pass "
        "skip_forward=True to jitserve.load. Otherwise save it again into an empty folder, with "
        f"Paddle 3 or with names that sort after 'forward', or exclude '{saved_as}'."
    )


def _is_prefix(stem: str, folder: Folder) -> bool:
    """`paddle.jit.save` writes this file at the prefix that it was given."""
    return f"{stem}.pdiparams.info" in folder.files


def _is_copy(path: Path, other: Path) -> bool:
    """Then somebody has made it on purpose."""
    try:
        return filecmp.cmp(path, other, shallow=False)
    except OSError:
        return False
