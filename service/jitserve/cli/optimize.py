"""`jitserve optimize`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jitserve.cli.options import Exclude, LayerPath, Out, Overwrite, Prefix
from jitserve.cli.printing import print_written, say
from jitserve.output.logs import printable
from jitserve.output.progress import showing_progress
from jitserve_engines.errors import InputError

if TYPE_CHECKING:
    from jitserve.cli.optimizing.parts import Part
    from jitserve_engines.formats import LayerFiles
    from jitserve_engines.layer import Function
    from jitserve_engines.tensors.signature import Array
    from jitserve_engines.tools.destination import Destination

_SAMPLES_HELP = (
    "Images or texts for the model's task, one call's inputs (.npz, .npy, .json), a folder of "
    "either, or FUNCTION=inputs."
)


@showing_progress("optimizing")
def optimize(
    path: LayerPath,
    out: Out,
    precision: Annotated[str, typer.Option(help="fp32, fp16 or int8.")],
    samples: Annotated[list[str] | None, typer.Option(help=f"{_SAMPLES_HELP} Repeatable.")] = None,
    tolerance: Annotated[
        float, typer.Option(help="The most error of the task or an output.")
    ] = 0.02,
    overwrite: Overwrite = False,
    prefix: Prefix = None,
    exclude: Exclude = None,
) -> None:
    """Write a layer in another precision, unless that changes its outputs too much."""
    from jitserve.cli.optimizing.parts import open_part
    from jitserve.cli.optimizing.pipeline import open_pipeline
    from jitserve.cli.optimizing.samples import are_for_a_task
    from jitserve.cli.optimizing.through_task import optimize_task
    from jitserve_engines.tools.destination import Destination
    from jitserve_engines.tools.precision import check_request

    check_request(precision, tolerance)
    destination, opening = Destination.parse(out, overwrite), (Path(path), prefix, exclude or ())
    if samples and are_for_a_task(samples):
        places = list(map(Path, samples))
        written = optimize_task(open_pipeline(*opening), places, destination, precision, tolerance)
    else:
        written = _optimize_layer(open_part(*opening), samples, destination, precision, tolerance)
    print_written(written)


def _optimize_layer(
    part: "Part",
    samples: Sequence[str] | None,
    destination: "Destination",
    precision: str,
    tolerance: float,
) -> list[Path]:
    from jitserve.cli.optimizing import report
    from jitserve_engines.tools import optimizing
    from jitserve_engines.tools.precision import require_within

    part.check(destination)
    files, models, functions = part.files, part.models, part.functions
    calls = _given_samples(samples, functions) if samples else _stored_samples(files, functions)
    if precision == "int8" and not any(calls.values()):
        raise InputError(
            "int8 needs some typical images, texts or inputs. Give them with --samples, or store "
            "inputs with `jitserve verify --input FILE --store`."
        )
    changes = {}
    for name, function in functions.items():
        arguments = function.engine, precision, calls[name], tolerance
        changes[name] = optimizing.optimize_function(name, models[name], *arguments)
    report.print_changes(changes, {name: len(each) for name, each in calls.items()})
    report.print_errors(changes)
    optimizing.require_some_effect(changes, precision)
    for name, change in changes.items():
        require_within(name, change.conversion, precision, tolerance)
    for name, change in changes.items():
        if calls[name]:
            report.warn_if_no_faster(printable(f"'{name}'"), *change.seconds, precision)
    if part.found.refusal:
        say(f"The copy has no task, because {part.found.refusal}")
    return part.save({name: each.conversion.model for name, each in changes.items()}, destination)


def _stored_samples(
    files: "LayerFiles", functions: Mapping[str, "Function"]
) -> dict[str, list[list["Array"]]]:
    from jitserve_engines.verification.sample_file import read_samples, samples_path

    stored = read_samples(samples_path(files))
    if stored:
        say(f"Using the samples stored in {samples_path(files)}.")
    return {
        name: [each.bound_to(function) for each in stored if each.function == name]
        for name, function in functions.items()
    }


def _given_samples(
    arguments: Sequence[str], functions: Mapping[str, "Function"]
) -> dict[str, list[list["Array"]]]:
    """A file that names no function goes to each function that it fits."""
    from jitserve.cli.tensor_files import read_call

    calls: dict[str, list[list[Array]]] = {name: [] for name in functions}
    for argument in arguments:
        name, _, place = argument.partition("=")
        is_named = place and name in functions
        takers = [functions[name]] if is_named else list(functions.values())
        for file in _files(Path(place if is_named else argument)):
            refusals = []
            for function in takers:
                try:
                    calls[function.name].append(read_call(function, [str(file)]))
                except InputError as error:
                    refusals.append(error)
            if len(refusals) == len(takers):
                raise refusals[0]
    return calls


def _files(place: Path) -> list[Path]:
    from jitserve.cli.tensor_files import SUFFIXES

    if not place.is_dir():
        return [place]
    if found := sorted(file for file in place.glob("[!.]*") if file.suffix.lower() in SUFFIXES):
        return found
    raise InputError(f"{place} has no samples: expected {', '.join(SUFFIXES)} files.")
