"""The files that the arguments stand for."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from jitserve.output.logs import printable
from jitserve_engines.errors import InputError

DRAWN_ENDING = ".drawn.jpg"
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
INPUT_SUFFIXES = (*IMAGE_SUFFIXES, ".jfif", ".heic", ".heif", ".avif", ".pdf")


def find_inputs(arguments: Sequence[Path]) -> list[Path]:
    """A folder stands for the images and PDFs below it. Raises `InputError` if there are none."""
    found = []
    for path in arguments:
        if not os.path.isdir(path):  # noqa: PTH112 (it never raises)
            found.append(path)
            continue
        below = sorted(_files_below(path))
        taken = [each for each in below if each.suffix.lower() in INPUT_SUFFIXES]
        if left_out := len(below) - len(taken):
            _note(f"{path}: left out {left_out} of its files, as not named like images or PDFs")
        found += taken
    if not found:
        raise InputError(f"found no image or PDF in {', '.join(map(str, arguments))}.")
    return list(dict.fromkeys(found))


def _files_below(folder: Path) -> Iterator[Path]:
    """Neither hidden ones nor earlier drawings."""
    for above, folders, names in os.walk(folder, onerror=lambda error: _note(str(error))):
        folders[:] = [name for name in folders if not name.startswith(".")]
        visible = (name for name in names if not name.startswith("."))
        yield from (Path(above, name) for name in visible if not name.endswith(DRAWN_ENDING))


def _note(text: str) -> None:
    print(printable(text), file=sys.stderr)
