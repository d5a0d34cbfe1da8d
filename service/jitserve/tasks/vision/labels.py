"""The names of a model's classes."""

import re
from collections.abc import Sequence

from jitserve.tasks.errors import TaskError
from jitserve.tasks.label_files import named_label_files
from jitserve.tasks.materials import Materials
from jitserve.tasks.task import strings_attribute
from jitserve_engines.tensors.signature import Attribute

_USUAL_FILES = ("labels.txt", "label_list.txt", "class_names.txt", "classes.txt")
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[,:;]\s*|\s+)(.+)")


def label_of(labels: Sequence[str], number: int) -> str:
    return labels[number] if 0 <= number < len(labels) else str(number)


def labels_attribute(labels: Sequence[str]) -> list[Attribute]:
    return [strings_attribute("labels", labels)] if labels else []


def read_labels(materials: Materials) -> list[str]:
    """From the file that the yml names, or else one with a usual name. Empty without either."""
    named = filter(materials.files.exists, named_label_files(materials))
    path = next(named, None) or materials.find(*_USUAL_FILES)
    if path is None:
        return []
    lines = [line.strip() for line in materials.files.text(path).splitlines() if line.strip()]
    matches = list(filter(None, map(_NUMBERED.fullmatch, lines)))
    if len(matches) < len(lines):
        return lines
    numbered = sorted((int(match[1]), match[2]) for match in matches)
    if [number for number, _ in numbered] != list(range(len(lines))):
        raise TaskError(f"the ids in {path.name} should be 0 to {len(lines) - 1}, each once.")
    return [name for _, name in numbered]
