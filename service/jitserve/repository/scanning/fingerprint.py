"""Tells whether a version's files have changed, by what the file system says about them."""

import functools
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from jitserve.tasks.files import is_dictionary, is_task_file
from jitserve.tasks.label_files import named_label_files
from jitserve.tasks.materials import Materials
from jitserve.tasks.ocr.parts import words_of
from jitserve_engines.formats import misplaced_folders
from jitserve_engines.formats.listing import is_folder, is_leftover
from jitserve_engines.formats.settings_file import is_settings_name
from jitserve_engines.formats.versions import is_version

# Files that may keep changing beside a model without being part of it.
_UNRELATED = (".log", ".out", ".md", ".tmp", ".part", ".swp", "~", "__pycache__")
# A layer reads none of these either, but Python code beside it might.
_DATA = (".txt", ".csv", ".tsv", ".jsonl", ".yml", ".yaml", ".png", ".jpg", ".pdparams", ".pdopt")
_PADDLE = (".pdmodel", ".pdiparams", ".meta")
_TRAINING_LOGS = ("events.out.tfevents", "vdlrecords")
_MOST_FILES = 10_000

Fingerprint = frozenset[tuple[str, int, int, int]]


def fingerprint(path: Path, code: Path | None) -> Fingerprint:
    """Covers the layer at `path` and the files beside its code. Symbolic links are followed."""
    if path.is_dir():
        files = _files(path, depth=2)
    else:
        stem = path.name.partition(".")[0]
        files = (file for file in _files(path.parent, depth=0) if file.name.startswith(stem))
    for folder in misplaced_folders(path if path.is_dir() else path.parent):
        files = chain(files, (each for each in _files(folder, 0) if each.name.endswith(_PADDLE)))
    if code is None:
        files = (file for file in files if not file.name.endswith(_DATA))
    elif code.parent != path:
        files = chain(files, _files(code.parent, depth=2, without_versions=True))
    home = path if path.is_dir() else path.parent
    of_task = stamps(islice(_task_files(home), _MOST_FILES))
    labels = _label_files(home, of_task) if of_task else ()
    return of_task | stamps(labels) | stamps(islice(files, _MOST_FILES))


def stamps(files: Iterable[os.PathLike[str]]) -> Fingerprint:
    return frozenset(filter(None, map(_stamp, files)))


def paths_in(files: Fingerprint) -> list[Path]:
    return sorted({Path(path) for path, *_ in files})


def is_unrelated(name: str) -> bool:
    return name.startswith((".", *_TRAINING_LOGS)) or name.endswith(_UNRELATED)


def _task_files(folder: Path) -> Iterator["os.DirEntry[str]"]:
    folders = (folder, folder.parent) if is_version(folder.name) else (folder,)
    for each in folders:
        yield from (file for file in _files(each, depth=0) if is_task_file(file.name))
    if "rec" in words_of(folders[-1].name):  # A recogniser's alphabet may lie beside it.
        yield from (file for file in _files(folders[-1].parent, 0) if is_dictionary(file.name))


@functools.lru_cache(maxsize=4096)
def _label_files(folder: Path, task_files: Fingerprint) -> list[Path]:
    """Only its yml tells their names. It is read again when `task_files` change."""
    return named_label_files(Materials(folder.name, folder))


def _files(
    folder: Path, depth: int, without_versions: bool = False
) -> Iterator["os.DirEntry[str]"]:
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError:
        return
    for entry in entries:
        if is_unrelated(entry.name) or is_leftover(entry.name) or is_settings_name(entry.name):
            continue
        if not is_folder(entry):
            yield entry
        elif depth and not (without_versions and is_version(entry.name)):
            yield from _files(Path(entry.path), depth - 1)


def _stamp(file: os.PathLike[str]) -> tuple[str, int, int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    # The change time also moves when a copy puts the old modification time back.
    return os.fspath(file), status.st_ino, status.st_size, status.st_ctime_ns
