"""`jitserve inspect`."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from jitserve.cli.fetching import fetched
from jitserve.cli.printing import say
from jitserve.output.byte_counts import human_bytes
from jitserve.output.progress import showing_progress
from jitserve.output.tables import print_table
from jitserve_engines.errors import Error, LoadError

if TYPE_CHECKING:
    from jitserve.repository.scanning.scan import ScannedModel, ScannedVersion
    from jitserve.tasks.registry import Finding
    from jitserve_engines.tensors.signature import Attribute
    from jitserve_engines.tools.inspection import LayerReport

_LONGEST_VALUE = 300


def inspect(
    path: Annotated[str, typer.Argument(help="A model or many, as for serve.")],
    allow_python: Annotated[
        bool,
        typer.Option(envvar="JITSERVE_ALLOW_PYTHON", help="Import and show each functions.py."),
    ] = False,
) -> None:
    """Show functions, tasks and unsupported ops. Exits 1 if a model cannot be served."""
    from jitserve.repository.scanning.scan import scan

    source = fetched(path, allow_python)
    found = scan([source.root], allow_python)
    for file in sorted(found.left_out):
        say(f"{file} is left out. To import it, add --allow-python.")
    if not found.models and not found.left_out:
        raise LoadError(found.why_empty(source.location))
    for note in sorted(found.skipped):
        say(note)
    servable = True
    for model in found.models.values():
        try:
            with showing_progress(f"reading {model.name}"):
                servable &= _describe(model)
        except Error as error:
            say(f"{model.name} cannot be served: {error}")
            servable = False
    raise typer.Exit(0 if servable else 1)


def _describe(model: "ScannedModel") -> bool:
    from jitserve.repository.building.function_rules import check_function_names
    from jitserve.repository.building.version_task import task_of
    from jitserve.repository.plan import first_version
    from jitserve.tasks.files import TaskFiles

    scanned = first_version(model)
    report = _describe_layer(model.name, scanned) if scanned.has_layer else None
    functions, attributes = (report.functions, report.attributes) if report else ((), ())
    saved, written = [each.name for each in functions], _describe_code(model.name, scanned)
    found = task_of(model.name, scanned, functions, attributes, TaskFiles())
    _describe_task(model.name, found, {*saved, *written, *scanned.settings.exclude})
    if loadable := report is None or report.loadable:
        check_function_names(scanned, saved, written, found)
    return loadable


def _describe_task(model: str, found: "Finding", taken: Collection[str]) -> None:
    from jitserve.functions.definition import Definition

    if found.name is None:
        why = found.refusal or "neither its files nor jitserve.toml name one."
        say(f"{model} has no task, because {why}")
        return
    part = f", and can be the {found.task.role} of the model ocr" if found.task.role else ""
    say(f"{model} has the task {found.name}{part}")
    served = {name: each for name, each in found.task.functions.items() if name not in taken}
    signatures = (Definition(model, name, each).signature for name, each in served.items())
    rows = ((each.name, each.parameters, each.results) for each in signatures)
    print_table(("function", "inputs", "outputs"), rows)
    _describe_attributes(found.task.attributes)


def _describe_code(model: str, scanned: "ScannedVersion") -> list[str]:
    """Returns the names of its Python functions."""
    if scanned.code is None:
        return []
    import asyncio

    from jitserve.functions.frame import Home
    from jitserve.functions.processes.body import declared_in
    from jitserve.functions.processes.messages import Setup

    home = Home(model, str(scanned.number), scanned.code.parent, scanned.folder)
    signatures = [
        each.signature for each in asyncio.run(declared_in(Setup(home, scanned.code, {})))
    ]
    say(f"{model}, version {scanned.number}: Python, from {scanned.code}")
    served = (each for each in signatures if each.name not in scanned.settings.exclude)
    rows = ((each.name, each.parameters, each.results) for each in served)
    print_table(("function", "inputs", "outputs"), rows)
    return [each.name for each in signatures]


def _describe_layer(model: str, scanned: "ScannedVersion") -> "LayerReport":
    from jitserve.repository.building.function_rules import choose_batching, signature_of
    from jitserve_engines.tools.inspection import inspect_layer

    settings = scanned.settings
    report = inspect_layer(scanned.path, settings.prefix, settings.exclude, settings.declarations)
    kind = {"pir": "Paddle 3", "legacy": "Paddle 2 or older", "onnx": "ONNX"}[report.files.kind]
    size = f"{human_bytes(report.parameter_bytes)} of parameters"
    say(f"{model}, version {scanned.number}: {kind}, {size}")
    rows = []
    for function in report.functions:
        batching = choose_batching(function.traits, settings.for_function(function.name))
        verdict = f"{'yes' if batching.enabled else 'no'}: {batching.reason}"
        precision = function.traits.precision
        rows.append((function.name, function.inputs, function.outputs, verdict, precision))
    print_table(("function", "inputs", "outputs", "batches", "precision"), rows)
    _describe_attributes(report.attributes)
    for function in report.functions:
        for state in signature_of(function.name, function.inputs, function.outputs, scanned).state:
            say(f"state of {function.name}: {state.input} from {state.output}")
        for problem in function.unsupported:
            say(f"unsupported in {function.name}: {problem}")
    for note in report.files.notes:
        say(note)
    return report


def _describe_attributes(attributes: Sequence["Attribute"]) -> None:
    if attributes:
        values = ((each.name, each.type, _shortened(each.value)) for each in attributes)
        print_table(("attribute", "type", "value"), values)


def _shortened(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "..."
