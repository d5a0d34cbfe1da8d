"""Opens the layers to convert as a server would, with their tasks and the files of those."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from jitserve.repository.building.version_task import as_its_task_needs, task_of
from jitserve.repository.plan import first_version
from jitserve.repository.scanning.scan import Root, ScannedVersion, scan
from jitserve.tasks.files import TaskFiles
from jitserve.tasks.materials import Materials
from jitserve.tasks.registry import Finding
from jitserve_engines import formats
from jitserve_engines.backends.registry import as_device
from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.settings_file import FILE_NAME
from jitserve_engines.formats.versions import find_files
from jitserve_engines.layer import Function, Layer
from jitserve_engines.tensors.signature import Attribute
from jitserve_engines.tools import exporting
from jitserve_engines.tools.destination import Destination

_KNOWN_BY_NAME = ("text_detection", "text_recognition", "orientation")


@dataclass(frozen=True)
class Part:
    name: str
    files: formats.LayerFiles
    models: Mapping[str, ir.Model]
    functions: Mapping[str, Function]
    attributes: Sequence[Attribute]
    found: Finding
    task_files: Mapping[Path, bytes]
    """What a copy needs beside its layer to have the same task."""

    def save(self, models: Mapping[str, ir.Model], destination: Destination) -> list[Path]:
        """With `models` in the place of its own."""
        beside = self.beside(destination)
        return exporting.save({**self.models, **models}, self.attributes, destination, (), beside)

    def check(self, destination: Destination) -> None:
        destination.check(self.models)
        destination.lacking(self.beside(destination))

    def beside(self, destination: Destination) -> dict[Path, bytes]:
        files = dict(self.task_files) if destination.owns_folder else {}
        if os.path.lexists(destination.folder / FILE_NAME):  # It is its owner's.
            files.pop(Path(FILE_NAME), None)
        return files


def open_part(path: Path, prefix: str | None = None, exclude: Collection[str] = ()) -> Part:
    """Raises `LoadError` for its layer. A task that cannot be built is only left out."""
    files = find_files(path, prefix)
    part = _without_task(files, exclude)
    try:
        name, scanned = _as_served(path)
        layer = Layer(part.functions.values(), as_device("cpu"))
        if looser := as_its_task_needs(files, name, scanned, layer, TaskFiles()):
            part = _without_task(looser, exclude)
        read = TaskFiles()
        found = task_of(name, scanned, list(part.functions.values()), part.attributes, read)
    except LoadError as error:
        return replace(part, found=Finding(refusal=str(error)))
    needed = _task_files(scanned, found, read) if found.name else {}
    return replace(part, name=name, found=found, task_files=needed)


def _without_task(files: formats.LayerFiles, exclude: Collection[str]) -> Part:
    saved = formats.read_layer(files, exclude)
    models = exporting.lowered(saved)
    functions = {name: Function(name, compile_model(m, name=name)) for name, m in models.items()}
    return Part(Path(files.stem).name, files, models, functions, saved.attributes, Finding(), {})


def _as_served(path: Path) -> tuple[str, ScannedVersion]:
    found = scan([Root(path.expanduser().absolute())])
    if len(found.models) != 1:
        raise LoadError(f"{path} is not served as one model.")
    (model,) = found.models.values()
    return model.name, first_version(model)


def _task_files(scanned: ScannedVersion, found: Finding, read: TaskFiles) -> dict[Path, bytes]:
    """One from outside the folder, such as a shared dictionary, goes to the top of the copy."""
    files: dict[Path, bytes] = {}
    homes = Materials("", scanned.folder).folders
    for path, content in read.contents.items():
        home = next(filter(path.is_relative_to, homes), path.parent)
        files.setdefault(path.relative_to(home), content)
    has_settings = any(path.suffix in (".yml", ".yaml") for path in files)
    if scanned.settings.task or (found.name in _KNOWN_BY_NAME and not has_settings):
        files[Path(FILE_NAME)] = f'task = "{found.name}"\n'.encode()
    return files
