"""Picks a model's next step. It never gives up a working version for one that is not loaded."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from jitserve.repository.scan import ModelSource, VersionSource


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
    if model.problem is not None:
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
    working = [
        number
        for number, source in sorted(model.versions.items(), reverse=True)
        if number in loaded or source not in failed
    ]
    if (pinned := model.settings.versions) is not None:
        return [number for number in working if number in pinned]
    return working[: model.settings.keep]
