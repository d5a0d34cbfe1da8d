"""Picks a model's next step. It never gives up a working version for one that is not loaded."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from jitserve.repository.scanning.scan import ScannedModel, ScannedVersion
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.versions import preferred


@dataclass(frozen=True)
class LoadVersion:
    scanned: ScannedVersion


@dataclass(frozen=True)
class RetireVersion:
    number: int


def next_step(
    model: ScannedModel | None,
    loaded: Mapping[int, ScannedVersion | None],
    failed: Collection[ScannedVersion],
    routed: Collection[int] = (),
) -> LoadVersion | RetireVersion | None:
    """`model` is what the files hold now, None if they are gone.

    `loaded` has what each serving version came from, or None to load it again regardless.
    `routed` are those that the routing in force names.
    """
    if model is None:
        return RetireVersion(min(loaded)) if loaded else None
    if model.obstacle is not None:
        return None
    wanted = wanted_versions(model, loaded, failed)
    for number in wanted:
        scanned = model.versions[number]
        if loaded.get(number) != scanned and scanned not in failed:
            return LoadVersion(scanned)
    surplus = [number for number in loaded if number not in wanted and number not in routed]
    return RetireVersion(min(surplus)) if wanted and surplus else None


def wanted_versions(
    model: ScannedModel, loaded: Collection[int], failed: Collection[ScannedVersion]
) -> list[int]:
    """The usual versions and those that a rollout names, among those that work. Highest first."""
    named = model.settings.named_versions & _working(model, loaded, failed)
    return sorted({*usual_versions(model, loaded, failed), *named}, reverse=True)


def usual_versions(
    model: ScannedModel, loaded: Collection[int], failed: Collection[ScannedVersion]
) -> list[int]:
    """The pinned versions, or else the highest few, among those that work and are no shadow."""
    settings = model.settings
    numbers = preferred(_working(model, loaded, failed) - {settings.shadow}, settings.versions)
    return numbers[: None if settings.versions else settings.keep]


def _working(
    model: ScannedModel, loaded: Collection[int], failed: Collection[ScannedVersion]
) -> set[int]:
    return {n for n, scanned in model.versions.items() if n in loaded or scanned not in failed}


def first_version(model: ScannedModel) -> ScannedVersion:
    """The one that its folder stands for. Raises `LoadError` if there is none."""
    if model.obstacle is not None:
        raise LoadError(model.obstacle.reason)
    if not (numbers := preferred(model.versions, model.settings.versions)):
        raise LoadError("no pinned version has a folder.")
    if (scanned := model.versions[numbers[0]]).obstacle is not None:
        raise LoadError(scanned.obstacle.reason)
    return scanned
