"""Runs a task in this process, on engines of the caller's choice."""

import math
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from jitserve.cli.optimizing.parts import Part, open_part
from jitserve.functions.context import Context
from jitserve.repository.ocr_models import joins_parts
from jitserve.repository.plan import first_version
from jitserve.repository.scanning.scan import Root, scan
from jitserve.repository.settings.model import ModelSettings
from jitserve.tasks.materials import Materials
from jitserve.tasks.ocr.parts import NEEDED, OPTIONAL, TASK, Role
from jitserve.tasks.registry import Finding, find_task
from jitserve.wire.values import to_json
from jitserve_engines.errors import InputError
from jitserve_engines.formats.settings_file import FILE_NAME
from jitserve_engines.formats.versions import settings_files
from jitserve_engines.runtime.engine import Engine, Run
from jitserve_engines.tensors.signature import Array

Listener = Callable[[str, list[Array]], None]
"""Is told a part's name, and the inputs of a call of it."""


@dataclass(frozen=True)
class Pipeline:
    found: Finding
    parts: Mapping[str, Part]
    converted: list[str]
    """The parts to convert, with the one that takes most of the time first."""
    settings: Mapping[Path, bytes] = field(default_factory=dict)
    """The file that joins OCR's parts, if there is one, by its path in their repository."""

    @property
    def is_joined(self) -> bool:
        return self.found.name == TASK

    def run(
        self,
        function: str,
        arguments: Mapping[str, Any],
        engines: Mapping[str, Engine],
        listener: Listener | None = None,
    ) -> Any:
        """The result, as JSON has it. `engines` stand in for the `forward` of some parts."""
        context = _LocalContext(self.parts, engines, listener)
        result = self.found.task.functions[function](**arguments, context=context)
        if isinstance(result, Generator):
            result = [item for items in result for item in items]
        return orjson.loads(to_json(result))


class _LocalContext(Context):
    """As much of one as built-in tasks use. Calls take turns on one core."""

    def __init__(
        self, parts: Mapping[str, Part], engines: Mapping[str, Engine], listener: Listener | None
    ) -> None:
        self._parts, self._engines, self._listener = parts, engines, listener
        self._turn = threading.Lock()

    def call(self, name: str, /, *arrays: Any, **named: Any) -> list[Any]:
        part = self._part(name)
        function = part.functions["forward"]
        inputs = function.bind(*arrays, **named)
        with self._turn:
            if self._listener:
                self._listener(part.name, inputs)
            engine = self._engines.get(part.name, function.engine)
            return engine.run(inputs, Run(all_cores=False, seed=0))

    def call_many(self, name: str, calls: Iterable[Any]) -> list[list[Any]]:
        return [self.call(name, *inputs) for inputs in calls]

    @property
    def seconds_left(self) -> float:
        return math.inf

    def _task_steps(self, name: str) -> object:
        return self._part(name).found.task.steps

    def _part(self, name: str) -> Part:
        return self._parts[name.rpartition(".")[0] or next(iter(self._parts))]


def open_pipeline(path: Path, prefix: str | None = None, exclude: Collection[str] = ()) -> Pipeline:
    """Of one model, or of a repository with OCR's parts. Raises `Error`."""
    models = scan([Root(path.expanduser().absolute())]).models
    if len(models) < 2 or prefix:
        part = open_part(path, prefix, exclude)
        return Pipeline(part.found, {part.name: part}, [part.name])
    joined = models[TASK] if joins_parts(models.get(TASK)) else None
    firsts = [first_version(model) for model in models.values() if not joins_parts(model)]
    parts = [open_part(scanned.path, exclude=exclude) for scanned in firsts if scanned.has_layer]
    settings = joined.settings if joined else ModelSettings()
    names = {str(role): _name_of(role, parts, settings, path) for role in (*NEEDED, *OPTIONAL)}
    found = find_task(Materials(TASK, path, options={"task": TASK, **names}))
    files = settings_files(joined.path) if joined else []
    return Pipeline(
        found,
        {part.name: part for part in parts if part.name in names.values()},
        [str(names["recognizer"]), str(names["detector"])],
        {Path(TASK, FILE_NAME): file.read_bytes() for file in files},
    )


def _name_of(role: Role, parts: list[Part], settings: ModelSettings, path: Path) -> str | None:
    named = getattr(settings, role)
    able = sorted(p.name for p in parts if p.found.task.role == role and named in (None, p.name))
    if role in NEEDED and len(able) != 1:
        refusals = "".join(f" {p.name}: {p.found.refusal}" for p in parts if p.found.refusal)
        raise InputError(
            f"{path} holds several models, and {len(able)} of them can be OCR's {role}. Give the "
            f"folder of one model, or name OCR's parts in {TASK}/{FILE_NAME}.{refusals}"
        )
    return next(iter(able), None)
