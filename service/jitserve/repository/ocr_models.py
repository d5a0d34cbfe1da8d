"""Models that only join others: which parts each has, and whether a repository gains one.

Only a load shows that a model is a part, so this follows what is served and not what is on disk.
"""

from collections.abc import Mapping
from dataclasses import replace

from jitserve.repository.models import ManagedModel
from jitserve.repository.scanning.scan import Obstacle, ScannedModel, ScannedVersion
from jitserve.repository.settings.model import ModelSettings
from jitserve.tasks.ocr.parts import NEEDED, OPTIONAL, TASK, Role, words_of
from jitserve_engines.formats.settings_file import FILE_NAME

Models = Mapping[str, ManagedModel]


def joins_parts(scanned: ScannedModel | None) -> bool:
    return scanned is not None and scanned.settings.task == TASK


def implied_model(models: Models) -> ScannedModel | None:
    """That of a repository with one detector and one recogniser, unless its name is taken."""
    detectors, recognizers = (_with_role(role, models) for role in NEEDED)
    if len(detectors) != 1 or len(recognizers) != 1:
        return None
    assert detectors[0].scanned is not None
    folder, settings = detectors[0].scanned.path.parent, ModelSettings(task=TASK)
    version = ScannedVersion(1, folder, settings, frozenset(), has_layer=False)
    return ScannedModel(TASK, folder, {1: version}, settings, is_implied=True)


def choice_needed(models: Models) -> str | None:
    """Why there is no implied model, if that is for too many parts."""
    found = [_with_role(role, models) for role in NEEDED]
    if (
        not all(found)
        or implied_model(models)
        or any(joins_parts(m.scanned) for m in models.values())
    ):
        return None
    names = ", ".join(model.name for each in found for model in each)
    return (
        f"no model '{TASK}' is served, because there are several parts for one: {names}. "
        f"Name a `detector` and a `recognizer` in {TASK}/{FILE_NAME}."
    )


def part_lacking(models: Models) -> str | None:
    """Why there is no implied model, if one that is named like a part is none."""
    for model in models.values():
        results = (load.result for load in model.versions.values() if load.result)
        causes = [f"has no task, because {r.task_refusal}" for r in results if r.task_refusal]
        causes += [f"cannot load: {each.obstacle.reason}" for each in model.failures.values()]
        if causes and model.role is None and words_of(model.name) & {"det", "rec"}:
            return f"no model '{TASK}' is served, as {model.name} {causes[-1]}"
    return None


def with_parts(scanned: ScannedModel, models: Models) -> ScannedModel | Obstacle:
    """With the names of all its parts in its settings, or why it cannot serve now."""
    parts: dict[str, str | bool] = {}
    for role in (*NEEDED, *OPTIONAL):
        part = _part(role, getattr(scanned.settings, role), models)
        if isinstance(part, Obstacle):
            return part
        parts[role] = part or False
    versions = {
        number: replace(version, settings=version.settings.model_copy(update=parts))
        for number, version in scanned.versions.items()
    }
    return replace(scanned, versions=versions)


def _part(role: Role, named: str | bool | None, models: Models) -> str | Obstacle | None:
    found = _with_role(role, models)
    if named is False:
        return None
    if named is None and role in OPTIONAL:
        return next((model.name for model in found if model.versions), None)
    if named is None and len(found) == 1:
        named = found[0].name
    part = models.get(str(named))
    if part is not None and part.versions and part.role == role:
        return part.name
    if part is not None and not part.versions:
        status = part.status
        state = "unloaded" if part.unloaded else "loading" if status.loading else "failed"
        why = " ".join([f"its {role}, '{part.name}', is {state}.", *status.problems])
        return Obstacle(why, will_pass=status.loading)
    served = ", ".join(model.name for model in found) or "none"
    problem = f"'{named}' is no {role}" if named else f"it needs one {role}"
    why = f"{problem}. Set `{role}` in its {FILE_NAME}. Those that are served are: {served}."
    return Obstacle(
        why,
        will_pass=any(
            each.is_changing and not joins_parts(each.scanned) for each in models.values()
        ),
    )


def _with_role(role: Role, models: Models) -> list[ManagedModel]:
    return [each for _, each in sorted(models.items()) if each.role == role and each.scanned]
