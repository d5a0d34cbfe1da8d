"""`jitserve optimize`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jitserve.cli.export import print_written
from jitserve.cli.options import Exclude, Out, Overwrite, Prefix, Source
from jitserve.logs import printable
from jitserve.progress import showing_progress
from jitserve.tables import human_bytes, print_table
from jitserve_engines.errors import InputError

if TYPE_CHECKING:
    from jitserve_engines.formats import LayerFiles
    from jitserve_engines.layer import Function
    from jitserve_engines.tensors.signature import Array
    from jitserve_engines.tools.optimizing import Change

_SAMPLES_HELP = "One call's inputs (.npz, .npy, .json), a folder of them, or FUNCTION=either."


@showing_progress("optimizing")
def optimize(
    path: Source,
    out: Out,
    precision: Annotated[str, typer.Option(help="fp32, fp16 or int8.")],
    samples: Annotated[list[str] | None, typer.Option(help=f"{_SAMPLES_HELP} Repeatable.")] = None,
    tolerance: Annotated[float, typer.Option(help="The most relative error of an output.")] = 0.02,
    overwrite: Overwrite = False,
    prefix: Prefix = None,
    exclude: Exclude = None,
) -> None:
    """Write a layer in another precision, unless that changes its outputs too much."""
    from jitserve_engines import formats
    from jitserve_engines.compiler import compiling
    from jitserve_engines.formats.versions import find_files
    from jitserve_engines.layer import Function
    from jitserve_engines.tools import exporting, optimizing
    from jitserve_engines.tools.destination import Destination
    from jitserve_engines.tools.precision import check_request, require_within

    check_request(precision, tolerance)
    files = find_files(path, prefix)
    saved = formats.read_layer(files, exclude or ())
    destination = Destination.parse(out, overwrite)
    destination.check(saved.functions)
    models = exporting.lowered(saved)
    functions = {n: Function(n, compiling.compile_model(m, name=n)) for n, m in models.items()}
    calls = _given_samples(samples, functions) if samples else _stored_samples(files, functions)
    if precision == "int8" and not any(calls.values()):
        raise InputError(
            "int8 needs the inputs of some typical calls. Give them with --samples, or store "
            "them with `jitserve verify --input FILE --store`."
        )
    changes = {}
    for name, function in functions.items():
        arguments = function.engine, precision, calls[name], tolerance
        changes[name] = optimizing.optimize_function(name, models[name], *arguments)
    _report(changes, {name: len(each) for name, each in calls.items()})
    optimizing.require_some_effect(changes, precision)
    for name, change in changes.items():
        require_within(name, change.conversion, precision, tolerance)
    converted = {name: change.conversion.model for name, change in changes.items()}
    print_written(exporting.save(converted, saved.attributes, destination))


def _stored_samples(
    files: "LayerFiles", functions: Mapping[str, "Function"]
) -> dict[str, list[list["Array"]]]:
    from jitserve_engines.verification.sample_file import read_samples, samples_path

    stored = read_samples(samples_path(files))
    if stored:
        print(printable(f"Using the samples stored in {samples_path(files)}."))
    return {
        name: [function.bind(*each.inputs.values()) for each in stored if each.function == name]
        for name, function in functions.items()
    }


def _given_samples(
    arguments: Sequence[str], functions: Mapping[str, "Function"]
) -> dict[str, list[list["Array"]]]:
    """A file that names no function goes to each function that it fits."""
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


def read_call(function: "Function", arguments: Sequence[str]) -> list["Array"]:
    """All inputs of one call, from `FILE` and `NAME=FILE` arguments."""
    from jitserve.cli.tensor_files import read_inputs
    from jitserve.wire.signature import Signature

    inputs = read_inputs(
        Signature.of_tensors(function.name, function.inputs, function.outputs), arguments
    )
    try:
        return function.bind(**inputs)
    except InputError as error:
        raise InputError(f"{', '.join(arguments)}: {error}") from error


def _files(place: Path) -> list[Path]:
    from jitserve.cli.tensor_files import SUFFIXES

    if not place.is_dir():
        return [place]
    if found := sorted(file for file in place.glob("[!.]*") if file.suffix.lower() in SUFFIXES):
        return found
    raise InputError(f"{place} has no samples: expected {', '.join(SUFFIXES)} files.")


def _report(changes: Mapping[str, "Change"], sample_counts: Mapping[str, int]) -> None:
    rows = [
        (name, str(sample_counts[name]), _size(change), _speed(change), change.notes)
        for name, change in changes.items()
    ]
    print_table(("function", "samples", "size of weights", "time of a call (speed)", "notes"), rows)
    print_table(("function", "output", "relative error", "largest difference"), _errors(changes))


def _size(change: "Change") -> str:
    return " -> ".join(map(human_bytes, change.weight_bytes))


def _speed(change: "Change") -> str:
    before, after = change.seconds
    if math.isnan(before) or not after:
        return "not measured"
    return f"{1000 * before:.3g} ms -> {1000 * after:.3g} ms ({before / after:.2f}x)"


def _errors(changes: Mapping[str, "Change"]) -> Iterator[tuple[str, ...]]:
    for name, change in changes.items():
        conversion = change.conversion
        for spec, each in zip(conversion.engine.outputs, conversion.deviations, strict=True):
            yield name, spec.name, f"{each.relative:.3g}", f"{each.largest:.3g}"
