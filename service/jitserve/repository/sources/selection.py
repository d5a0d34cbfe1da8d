"""Picks the files that a load will read, where a repository offers many that it will not.

The rules for local files decide. They are run on empty stand-ins, since most go by names.
"""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import product
from pathlib import Path

from jitserve.repository.plan import first_version, wanted_versions
from jitserve.repository.scanning.omissions import CODE_FILE
from jitserve.repository.scanning.scan import Root, ScannedVersion, scan
from jitserve.tasks.files import is_task_file
from jitserve.tasks.label_files import named_label_files
from jitserve.tasks.materials import Materials
from jitserve_engines.errors import LoadError
from jitserve_engines.formats import find_layer
from jitserve_engines.formats.hub_folders import TOKENIZER_FILE
from jitserve_engines.formats.listing import BARE_PROGRAM, extends
from jitserve_engines.formats.settings_file import is_settings_name

_COMPANIONS = (".json", ".info", ".samples.npz")  # Only its content shows if JSON is a program.
_SENTENCE_MODULE = re.compile(
    r"\d+_\w+/(config\.json|model\.safetensors)"
)  # Such as 1_Pooling and 2_Dense.


def fill_needed(
    path: Path, files: Collection[Path], fetch: Callable[[Path], None], allow_python: bool
) -> None:
    """Have `fetch` make those of `files` that serving `path` needs. Raises `LoadError`."""
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    missing = set(files)
    needed = {file for file in files if _decides(file.name)}
    while True:  # A program may name more files.
        for file in sorted(needed & missing):
            fetch(file)
        missing -= needed
        needed = {f for version in _versions(path, allow_python) for f in _read_by(version, files)}
        if not needed & missing:
            break
    for file in missing:
        file.unlink()
    for folder in sorted({each for file in missing for each in file.parents}, reverse=True):
        if path in folder.parents and not any(folder.iterdir()):
            folder.rmdir()


def _decides(name: str) -> bool:
    return is_settings_name(name) or name == CODE_FILE or name.startswith(BARE_PROGRAM)


def _versions(path: Path, allow_python: bool) -> Iterator[ScannedVersion]:
    found = scan([Root(path)], allow_python)
    if not found.models and not found.left_out:
        reasons = " ".join([*found.unreadable.values(), *sorted(found.skipped)[:3]])
        raise LoadError(
            f"it has no saved Paddle layer and no ONNX file to serve. {reasons}".strip()
        )
    for model in found.models.values():
        first_version(model)  # It raises if the settings are wrong.
        yield from (model.versions[number] for number in wanted_versions(model, (), ()))


def _read_by(version: ScannedVersion, files: Collection[Path]) -> Iterator[Path]:
    if version.code is not None:  # Python may read any file.
        yield from (file for file in files if version.code.parent in file.parents)
    if version.has_layer:
        layer = find_layer(version.path, version.settings.prefix)
        beside = (file for file in files if file.parent == layer.paths[0].parent)
        yield from layer.paths
        yield from (
            f for f in beside if extends(f.name, layer.stem) and f.name.endswith(_COMPANIONS)
        )
    yield from _task_files(version.folder, files)


def _task_files(folder: Path, files: Collection[Path]) -> Iterator[Path]:
    materials = Materials(folder.name, folder)
    yield from (file for file in named_label_files(materials) if file in files)
    homes = materials.folders
    has_tokenizer = any(home / TOKENIZER_FILE in files for home in homes)
    for file, home in product(files, homes):
        name = file.relative_to(home).as_posix() if home in file.parents else ""
        is_replaced = has_tokenizer and name == "vocab.txt"
        is_own = "/" not in name and is_task_file(name) and not is_replaced
        if is_own or _SENTENCE_MODULE.fullmatch(name):
            yield file
