"""Converts a model's layers while judging them by its task, on the user's images or texts."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from jitserve.cli.optimizing import report
from jitserve.cli.optimizing.assessment import Assessment
from jitserve.cli.optimizing.measures import MEASURES, Accuracy, Measure
from jitserve.cli.optimizing.pipeline import Pipeline, open_pipeline
from jitserve.cli.optimizing.samples import TaskInput
from jitserve_engines.errors import InputError, ToleranceError
from jitserve_engines.formats.versions import is_version
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.tools.destination import Destination, write_files
from jitserve_engines.tools.optimizing import Change, optimize_function, require_some_effect
from jitserve_engines.tools.precision import HELD_OUT, Judge, few_of

_MARGIN = 0.5  # Of the tolerance. The choice of ops fits its own samples better than new ones.
_ADVICE = "Raise the tolerance, give more samples, or choose a higher precision."


def optimize_task(
    original: Pipeline,
    places: Sequence[Path],
    destination: Destination,
    precision: str,
    tolerance: float,
) -> list[Path]:
    """Prints the report, and returns the files that it wrote."""
    measure = _measure_of(original)
    _check(original, destination)
    samples = _chosen(measure.read(places), measure)
    unseen = samples[HELD_OUT - 1 :: HELD_OUT]
    calibration = Assessment(original, measure, [each for each in samples if each not in unseen])
    test = Assessment(original, measure, unseen)
    changes = _convert(original, calibration, precision, tolerance)
    counts = {name: len(calibration.calls[name]) for name in changes}
    report.print_changes(changes, counts)
    with tempfile.TemporaryDirectory(prefix="jitserve-optimize-") as scratch:
        copy = _written_copy(original, changes, destination.folder, Path(scratch))
        accuracy, seconds = test.accuracy(copy, {}), test.seconds(copy)
    print(f"{original.found.name}, on {len(unseen)} {measure.noun} that calibration did not see:")
    print(f"  against the original, {accuracy.summary}")
    print(f"  processor time for each: {report.speed(*seconds)}\n")
    if accuracy.error > tolerance:
        _explain(accuracy, test.accuracy(original, _engines(changes)), precision, tolerance)
    report.warn_if_no_faster("this task", *seconds, precision)
    return _save(original, changes, destination)


def _measure_of(pipeline: Pipeline) -> Measure:
    found = pipeline.found
    if found.name in MEASURES:
        return MEASURES[found.name]
    if found.name:
        why = f"its task, {found.name}, answers only as a part of OCR."
    else:
        why = f"it has none, because {found.refusal or 'its files name none.'}"
    raise InputError(
        f"images and texts reach a layer through its task, but {why} Give the layer's own inputs "
        "as .npz, .npy or .json files."
    )


def _chosen(samples: list[TaskInput], measure: Measure) -> list[TaskInput]:
    if len(samples) < HELD_OUT:
        raise InputError(
            f"got {len(samples)} different {measure.noun}, expected {HELD_OUT} or more, since "
            "every fourth is kept for the test. Some dozens are best."
        )
    if len(samples) <= measure.most:
        return samples
    print(f"Using {measure.most} of the {len(samples):,} {measure.noun}, from all over.")
    return [samples[n * len(samples) // measure.most] for n in range(measure.most)]


def _convert(
    pipeline: Pipeline, calibration: Assessment, precision: str, tolerance: float
) -> dict[str, Change]:
    """Each part is judged together with those before it. One that cannot fit stays as it is."""
    changes: dict[str, Change] = {}
    refused: dict[str, Change] = {}
    allowed = tolerance * (_MARGIN if precision == "int8" else 1)
    for name in pipeline.converted:

        def error(engine: Engine, name: str = name) -> float:
            return calibration.accuracy(pipeline, {**_engines(changes), name: engine}).error

        part, calls = pipeline.parts[name], calibration.calls[name]
        model, engine = part.models["forward"], part.functions["forward"].engine
        judged = few_of(calls), allowed, Judge(calls, error)
        change = optimize_function("forward", model, engine, precision, *judged)
        (changes if change.conversion.error <= allowed else refused)[name] = change
    if not changes:  # The test will tell whether it is within the whole tolerance.
        changes = dict([refused.popitem()])
    for name in refused:
        print(f"{name} stays as it is: in {precision} it would change too many answers.")
    require_some_effect(changes, precision)
    return changes


def _engines(changes: Mapping[str, Change]) -> dict[str, Engine]:
    return {name: change.conversion.engine for name, change in changes.items()}


def _written_copy(
    original: Pipeline, changes: Mapping[str, Change], folder: Path, scratch: Path
) -> Pipeline:
    """The test reads files with the result's names, so that it meets what a server will."""
    names = folder.parts[-2:] if is_version(folder.name) else [folder.name]
    copy = scratch.joinpath(*names)
    _save(original, changes, Destination(copy, "model", True, False))
    if (opened := open_pipeline(copy)).found.name != original.found.name:
        raise InputError(f"the copy would lose its task. {opened.found.refusal or ''}".strip())
    return opened


def _explain(written: Accuracy, unwritten: Accuracy, precision: str, tolerance: float) -> None:
    if unwritten.error <= tolerance:
        raise InputError(
            "the copy answers otherwise under its new name, since its task goes by the folder's. "
            "Keep the original's name as a part of the new one."
        )
    raise ToleranceError(
        f"in {precision}, the task has an error of {written.error:.3g}, beyond the tolerance of "
        f"{tolerance:g}. {_ADVICE}"
    )


def _destinations(pipeline: Pipeline, whole: Destination) -> dict[str, Destination]:
    if not pipeline.is_joined:
        return dict.fromkeys(pipeline.parts, whole)
    return {
        n: Destination(whole.folder / n, "model", True, whole.overwrite) for n in pipeline.parts
    }


def _check(pipeline: Pipeline, destination: Destination) -> None:
    if not destination.owns_folder:
        raise InputError("a task needs its files beside the layer. Name a folder to write.")
    if pipeline.is_joined:
        destination.check(())
        destination.lacking(pipeline.settings)
    for name, own in _destinations(pipeline, destination).items():
        pipeline.parts[name].check(own)


def _save(pipeline: Pipeline, changes: Mapping[str, Change], whole: Destination) -> list[Path]:
    written = []
    for name, own in _destinations(pipeline, whole).items():
        models = {"forward": changes[name].conversion.model} if name in changes else {}
        written += pipeline.parts[name].save(models, own)
    if settings := whole.lacking(pipeline.settings):
        written += whole.write((), lambda folder: write_files(settings, folder))
    return written
