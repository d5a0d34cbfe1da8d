"""Picks a model's next step. It never gives up a working version for one that is not loaded."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from jitserve.repository.scan import ModelSource, VersionSource
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.versions import preferred


@dataclass(frozen=True)
class LoadVersion:
    source: VersionSource


@dataclass(frozen=True)
class RetireVersion:
    number: int


def next_step(
    model: ModelSource | None,
    loaded: Mapping[int, VersionSource | None],
    failed: Collection[VersionSource],
) -> LoadVersion | RetireVersion | None:
    """`model` is what the files hold now, None if they are gone.

    `loaded` has what each serving version came from, or None to load it again regardless.
    """
    if model is None:
        return RetireVersion(min(loaded)) if loaded else None
    if model.obstacle is not None:
        return None
    wanted = wanted_versions(model, loaded, failed)
    for number in wanted:
        source = model.versions[number]
        if loaded.get(number) != source and source not in failed:
            return LoadVersion(source)
    surplus = [number for number in loaded if number not in wanted]
    return RetireVersion(min(surplus)) if wanted and surplus else None


def wanted_versions(
    model: ModelSource, loaded: Collection[int], failed: Collection[VersionSource]
) -> list[int]:
    """The pinned versions, or else the highest few, among those that work. Highest first."""
    working = (n for n, source in model.versions.items() if n in loaded or source not in failed)
    pinned = model.settings.versions
    return preferred(working, pinned)[: None if pinned else model.settings.keep]


def first_version(model: ModelSource) -> VersionSource:
    """The one that a server would try first. Raises `LoadError` if there is none."""
    if model.obstacle is not None:
        raise LoadError(model.obstacle.reason)
    if not (numbers := wanted_versions(model, (), ())):
        raise LoadError("no pinned version has a folder.")
    if (source := model.versions[numbers[0]]).obstacle is not None:
        raise LoadError(source.obstacle.reason)
    return source
