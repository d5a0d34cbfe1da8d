"""All tasks, and how a version's is found. A new task is a module with `build`, and a row here."""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from jitserve.tasks.errors import TaskError
from jitserve.tasks.files import SETTINGS_FILES
from jitserve.tasks.materials import Materials
from jitserve.tasks.ocr import parts
from jitserve.tasks.task import Task
from jitserve.tasks.text.matching import reads_text, scores_text
from jitserve_engines.advice import did_you_mean, install_advice
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.hub_folders import TOKENIZER_FILE
from jitserve_engines.formats.settings_file import FILE_NAME

PREVIEW = "preview"
NO_TASK = "none"


@dataclass(frozen=True)
class Kind:
    name: str
    """As `task` in `jitserve.toml` spells it."""
    module: str
    """Below this package. It has `build(materials: Materials) -> Task`."""
    extra: str
    """What installs the libraries of that module."""
    matches: Callable[[Materials], bool]
    """It is asked at every load of any model, so it imports none of those."""


def _has(setting: str) -> Callable[[Materials], bool]:
    return lambda materials: materials.has_setting(setting)


def _ends_in(step: str) -> Callable[[Materials], bool]:
    return lambda materials: bool(materials.setting("PostProcess.name") == step)


# The first that matches is taken.
KINDS: tuple[Kind, ...] = (
    Kind(parts.TASK, "ocr.reading", "vision", lambda materials: False),  # Only settings name it.
    Kind("text_detection", "ocr.detection", "vision", parts.is_detector),
    Kind("text_recognition", "ocr.recognition", "vision", parts.is_recognizer),
    Kind("orientation", "ocr.orientation", "vision", parts.is_bare_orientation),
    Kind("classification", "ocr.orientation", "vision", parts.classifies_angles),
    Kind("classification", "vision.classification", "vision", _has("PostProcess.Topk")),
    Kind("object_detection", "vision.detection.detector", "vision", _has("Preprocess")),
    Kind("segmentation", "vision.segmentation", "vision", _has("Deploy")),
    Kind("table_structure", "vision.tables", "vision", _ends_in("TableLabelDecode")),
    Kind("reranking", "text.reranking", "text", scores_text),
    Kind("embedding", "text.embedding", "text", reads_text),
)


@dataclass(frozen=True)
class Finding:
    name: str | None = None
    """Of the task that is served."""
    task: Task = field(default_factory=Task)
    refusal: str | None = None
    """Why none is, although the files ask for one."""


def find_task(materials: Materials) -> Finding:
    """Raises `LoadError` only for what must fail the version."""
    try:
        kind = _kind_of(materials)
        return Finding() if kind is None else Finding(kind.name, _build(kind, materials))
    except TaskError as error:
        return Finding(refusal=str(error))


def may_have_task(named: str | None, names: str, files: Iterable[str]) -> bool:
    """From its `task` setting and the names of it and of its files, with no look into those."""
    if named is not None:
        return named != NO_TASK
    telling = {TOKENIZER_FILE, *SETTINGS_FILES}
    return not (parts.words_of(names).isdisjoint(parts.WORDS) and telling.isdisjoint(files))


def _kind_of(materials: Materials) -> Kind | None:
    if (named := materials.options.get("task")) is not None:
        return _named(named)
    found = next((kind for kind in KINDS if kind.matches(materials)), None)
    if found is None and materials.settings_file is not None:
        ending = materials.setting("PostProcess.name") or materials.setting("PostProcess")
        names = ", ".join(ending) if isinstance(ending, dict) else ending
        cause = f"its PostProcess, {names:.200}, is" if isinstance(names, str) else "it is"
        raise TaskError(f"{materials.settings_file.name} was read, but {cause} of no known task.")
    return found


def _named(name: str) -> Kind | None:
    kinds = {kind.name: kind for kind in KINDS} | {NO_TASK: None}
    spelled = "_".join(name.lower().replace("-", " ").split())
    if spelled not in kinds:
        raise LoadError(
            f"{FILE_NAME}: there is no task '{name}'.{did_you_mean(spelled, kinds)} "
            f"There are: {', '.join(kinds)}."
        )
    return kinds[spelled]


def _build(kind: Kind, materials: Materials) -> Task:
    try:
        task: Task = importlib.import_module(f"{__package__}.{kind.module}").build(materials)
        if kind.extra == "vision":
            from jitserve.tasks.vision.preview import preview

            task = replace(task, functions={**task.functions, PREVIEW: preview})
    except ImportError as error:
        raise TaskError(
            f"{kind.name} needs the extra '{kind.extra}' ({error}). {install_advice(kind.extra)}"
        ) from error
    except TaskError as error:
        raise TaskError(f"{kind.name} is refused: {error}") from error
    return task
