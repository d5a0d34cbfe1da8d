"""Finds a version's task. `serve` and `inspect` both go by it."""

from collections.abc import Sequence

from jitserve.repository.function_rules import choose_batching
from jitserve.repository.scan import VersionSource
from jitserve.tasks.files import TaskFiles
from jitserve.tasks.registry import Finding, find_task
from jitserve.tasks.source import Saved, TaskSource
from jitserve_engines.tensors.signature import Attribute


def task_of(
    model: str,
    source: VersionSource,
    functions: Sequence[Saved],
    attributes: Sequence[Attribute],
    files: TaskFiles,
) -> Finding:
    """The functions and attributes are its layer's. Raises `LoadError` if the version must fail."""
    options, own = source.settings.model_dump(), source.settings.for_function
    batched = {
        each.name for each in functions if choose_batching(each.traits, own(each.name)).enabled
    }
    return find_task(
        TaskSource(model, source.folder, functions, attributes, options, files, batched)
    )


def with_task_attributes(own: Sequence[Attribute], found: Finding) -> list[Attribute]:
    """The layer's own win a clash of names."""
    taken = {attribute.name for attribute in own}
    return [*own, *(each for each in found.task.attributes if each.name not in taken)]
