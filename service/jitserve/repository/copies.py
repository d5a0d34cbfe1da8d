"""Tells a copy in progress from a finished one, so that half a model is never served."""

# ruff: noqa: PTH114 (unlike that of Path, this check never raises)

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from jitserve.repository.loads import Load
from jitserve.repository.scanning.fingerprint import Fingerprint, fingerprint, paths_in, stamps
from jitserve.repository.scanning.scan import Obstacle, Scan, ScannedModel, ScannedVersion
from jitserve.repository.scanning.writers import RECENT, Writers
from jitserve.tasks.files import is_task_file
from jitserve_engines.errors import LoadError
from jitserve_engines.formats import find_layer

_PART_SUFFIXES = (
    ".pdmodel",
    ".pdiparams",
    ".onnx",
    ".meta",
    ".samples.npz",
    ".py",
    ".safetensors",
)
# Python code may read any file beside it, but these it keeps open itself.
_ALWAYS_OPEN = re.compile(r"(.*[-_.]|worker)?(logs?|err|db|sqlite3?|lock|pid)([-_.].*)?", re.I)


def mark_unfinished(found: Scan, known: Mapping[str, ScannedModel], recheck: str = "") -> Scan:
    """`found`, with an obstacle for all that is still arriving. `known` is what was last acted on.

    Files that were finished then, and have not changed, are asked about only for `recheck`.
    """
    writers, models = Writers(), {}
    for name, model in _across_link_swaps(found.models, known).items():
        finished = () if name == recheck or name not in known else _finished(known[name])
        models[name] = _with_writers(model, finished, writers)
    return replace(found, models=models)


def is_only_recent(model: ScannedModel) -> bool:
    """Whether it waits for files that are probably finished, though nobody can tell."""
    obstacles = [model.obstacle, *(scanned.obstacle for scanned in model.versions.values())]
    return any(each is not None and RECENT in each.reason for each in obstacles)


def change_during_load(scanned: ScannedVersion, any_file: bool) -> Obstacle | None:
    """Without `any_file`, only the files that we read ourselves count."""
    if not scanned.has_layer and scanned.code is None:
        return None
    changed = paths_in(scanned.fingerprint ^ fingerprint(scanned.path, scanned.code))
    if part := next(_parts(scanned, changed), None):
        return _held(f"{part} changed while it was loading.")
    if changed and any_file:  # Trying again would never end if its own code writes that.
        return Obstacle(f"its files changed while it was loading: {changed[0]}.")
    return None


def change_since_scan(scanned: ScannedVersion) -> Obstacle | None:
    """For a version that is opened long after it was found. A new scan lets it go on."""
    is_same = scanned.fingerprint == fingerprint(scanned.path, scanned.code)
    return None if is_same else _held("its files have changed since they were found.")


def loss_of_functions(load: Load, serving: Mapping[int, Load]) -> Obstacle | None:
    """What `load` would take from callers. A rollback, or a version beside it, is no loss."""
    number = load.scanned.number
    rival = number if number in serving else max(serving, default=None)
    if rival is None or rival > number:
        return None
    kept = {*load.functions, *load.scanned.settings.exclude}
    if not (lost := [name for name in serving[rival].functions if name not in kept]):
        return None
    refusal = load.result and load.result.task_refusal
    cause = f"It has no task, because {refusal} " if refusal else ""
    return _held(
        f"it lacks {', '.join(map(repr, lost))}, which the served version {rival} has. {cause}"
        "It goes live once it is whole. If the loss is meant, say so with `exclude` in "
        f"jitserve.toml, or with POST /v2/repository/models/{load.model}/load."
    )


def _held(reason: str) -> Obstacle:
    return Obstacle(f"held back, because {reason}", will_pass=True)


def _finished(model: ScannedModel) -> set[Fingerprint]:
    if model.obstacle is not None:
        return set()
    versions = (each.fingerprint for each in model.versions.values() if each.obstacle is None)
    return {model.settings_files, *versions}


def _with_writers(
    model: ScannedModel, finished: Collection[Fingerprint], writers: Writers
) -> ScannedModel:
    if model.settings_files not in finished:
        files = paths_in(model.settings_files)
        if reason := next(filter(None, (_being_written(file, writers) for file in files)), None):
            return replace(model, obstacle=reason)
        if stamps(files) != model.settings_files:
            return replace(model, obstacle=_held("its settings changed while they were read."))
    versions = dict(model.versions)
    for number, scanned in model.versions.items():
        if scanned.obstacle is None and scanned.fingerprint not in finished:
            versions[number] = replace(scanned, obstacle=_unfinished_file(scanned, writers))
    return replace(model, versions=versions)


def _unfinished_file(scanned: ScannedVersion, writers: Writers) -> Obstacle | None:
    reasons = {file: _being_written(file, writers) for file in paths_in(scanned.fingerprint)}
    files = [file for file, reason in reasons.items() if reason]
    data = (file for file in files if scanned.code and not _ALWAYS_OPEN.fullmatch(file.name))
    file = next(_parts(scanned, files), None) or next(data, None)
    return reasons[file] if file else None


def _being_written(file: Path, writers: Writers) -> Obstacle | None:
    why = writers.why_unfinished(file)
    return _held(f"{file} {why}. It loads once that is over.") if why else None


def _parts(scanned: ScannedVersion, files: Collection[Path]) -> Iterator[Path]:
    """Those that a load reads. Most show it by their name, which saves reading the programs."""
    yield from (f for f in files if f.name.endswith(_PART_SUFFIXES) or is_task_file(f.name))
    if files:
        try:
            layer = find_layer(scanned.path, scanned.settings.prefix)
        except LoadError:
            return
        yield from (file for file in files if file in layer.paths)


def _across_link_swaps(
    found: Mapping[str, ScannedModel], known: Mapping[str, ScannedModel]
) -> dict[str, ScannedModel]:
    """A link whose target is not there yet is no removal of what it led to."""
    resolve = functools.cache(os.path.realpath)
    models = {name: replace(m, home=resolve(m.path.parent)) for name, m in found.items()}
    homes = {model.home for model in models.values()}
    for name, before in known.items():
        now, home = models.get(name), resolve(before.path.parent)
        if now is None and os.path.islink(before.path):
            models[name] = replace(before, obstacle=_awaited(before.path))
        elif now is None and home != before.home and home not in homes:
            models[name] = replace(before, obstacle=_awaited(before.path.parent))
        elif awaited := dict(_awaited_versions(before, now.versions if now else ())):
            versions = {**(now.versions if now else {}), **awaited}
            models[name] = replace(now or before, versions=versions)
    return models


def _awaited_versions(
    before: ScannedModel, present: Collection[int]
) -> Iterable[tuple[int, ScannedVersion]]:
    for number, scanned in before.versions.items():
        if number not in present and scanned.path != before.path and os.path.islink(scanned.path):
            yield number, replace(scanned, obstacle=_awaited(scanned.path))


def _awaited(link: Path) -> Obstacle:
    return _held(f"{link} leads to {os.path.realpath(link)}, where there is no model yet.")
