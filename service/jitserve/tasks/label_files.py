"""Where the labels lie that a classifier's yml names. Scans ask too, so it imports little."""

import os
from pathlib import Path, PureWindowsPath

from jitserve.tasks.errors import TaskError
from jitserve.tasks.files import is_task_file
from jitserve.tasks.materials import Materials

_KEY = "class_id_map_file"


def named_label_files(materials: Materials) -> list[Path]:
    """The places to try, in order. There are none if the yml names no file or cannot be read.

    A yml must not expose other files, so only one named like labels may lie beside the folder.
    Its path is often that of the machine that exported it, so its bare name is tried too.
    """
    written = PureWindowsPath(_written(materials))  # Knows both kinds of separator.
    if not written.name:
        return []
    home = materials.folders[-1]
    path = Path(os.path.normpath(materials.folder.joinpath(*written.parts)))
    is_beside = path.is_relative_to(home.parent) and is_task_file(path.name)
    is_allowed = not written.anchor and (path.is_relative_to(home) or is_beside)
    return [*[path] * is_allowed, *(folder / written.name for folder in materials.folders)]


def _written(materials: Materials) -> str:
    try:
        if materials.settings_file is None or _KEY not in materials.files.text(
            materials.settings_file
        ):
            return ""  # Searching costs far less than parsing.
        named = materials.setting(f"PostProcess.Topk.{_KEY}")
    except TaskError:
        return ""
    return named if isinstance(named, str) and named.isprintable() else ""
