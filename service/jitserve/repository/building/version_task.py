"""Finds a version's task. `serve` and `inspect` both go by it."""

from collections.abc import Sequence
from dataclasses import replace

from jitserve.repository.building.function_rules import choose_batching
from jitserve.repository.scanning.scan import ScannedVersion
from jitserve.tasks.errors import TaskError
from jitserve.tasks.files import TaskFiles
from jitserve.tasks.materials import Materials, Saved
from jitserve.tasks.ocr.parts import loosened_shapes
from jitserve.tasks.registry import NO_TASK, Finding, find_task
from jitserve_engines.formats import LayerFiles
from jitserve_engines.layer import Layer
from jitserve_engines.tensors.signature import Attribute


def task_of(
    model: str,
    scanned: ScannedVersion,
    functions: Sequence[Saved],
    attributes: Sequence[Attribute],
    files: TaskFiles,
) -> Finding:
    """The functions and attributes are its layer's. Raises `LoadError` if the version must fail."""
    options, own = scanned.settings.model_dump(), scanned.settings.for_function
    batched = {
        each.name for each in functions if choose_batching(each.traits, own(each.name)).enabled
    }
    return find_task(
        Materials(model, scanned.folder, functions, attributes, options, files, batched)
    )


def as_its_task_needs(
    files: LayerFiles, model: str, scanned: ScannedVersion, layer: Layer, task_files: TaskFiles
) -> LayerFiles | None:
    """With other input sizes, if it declares some that its task cannot keep to and its owner has
    set none."""
    if "forward" in files.declared.shapes or scanned.settings.task == NO_TASK:
        return None
    functions = list(map(layer.function, layer.function_names))
    try:
        found = Materials(model, scanned.folder, functions, files=task_files)
        shapes = loosened_shapes(found, is_paddle=files.kind != "onnx")
    except TaskError:  # Finding its task will report that.
        return None
    declared = replace(files.declared, shapes={**files.declared.shapes, "forward": shapes})
    return replace(files, declared=declared) if shapes else None


def with_task_attributes(own: Sequence[Attribute], found: Finding) -> list[Attribute]:
    """The layer's own win a clash of names."""
    taken = {attribute.name for attribute in own}
    return [*own, *(each for each in found.task.attributes if each.name not in taken)]
