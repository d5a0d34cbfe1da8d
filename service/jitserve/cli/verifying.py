"""The work of `jitserve verify` on one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jitserve.cli.printing import say
from jitserve.cli.tensor_files import read_calls
from jitserve.output.tables import print_table
from jitserve.repository.plan import first_version
from jitserve.repository.scanning.scan import ScannedModel
from jitserve.shape_flag import parse_shape
from jitserve.wire.signature import Signature
from jitserve_engines.backends.registry import parse_devices
from jitserve_engines.errors import InputError, LoadError
from jitserve_engines.formats import LayerFiles
from jitserve_engines.formats.versions import find_files
from jitserve_engines.layer import Function, Layer
from jitserve_engines.loading import load
from jitserve_engines.tensors.conversion import check_shape
from jitserve_engines.tensors.inventing import Shape
from jitserve_engines.tensors.signature import describe_array
from jitserve_engines.verification.checking import check
from jitserve_engines.verification.generating import generate_inputs
from jitserve_engines.verification.oracle import Call, NoPaddleError, ask_paddle
from jitserve_engines.verification.sample_file import (
    Sample,
    Tolerance,
    read_samples,
    samples_path,
    write_samples,
)

_COLUMNS = ("function", "inputs", "device", "output", "max error", "relative", "result")


@dataclass(frozen=True)
class VerifyOptions:
    functions: Sequence[str]
    inputs: Sequence[str]
    shapes: Sequence[str]
    seed: int
    store: bool
    python: str | None
    devices: str | None
    tolerance: Tolerance
    timeout: float

    @property
    def needs_paddle(self) -> bool:
        """Whether the stored samples alone cannot answer it."""
        return bool(self.inputs or self.shapes or self.store or self.python)


def verify_model(model: ScannedModel, options: VerifyOptions) -> bool:
    """Print every comparison, and return whether all that was asked for matched."""
    scanned = first_version(model)
    if not scanned.has_layer:
        raise LoadError("it has only Python functions, and no saved layer to compare.")
    settings, path = scanned.settings, scanned.path
    devices = parse_devices(options.devices or settings.devices or "cpu")
    first = load(path, devices[0], prefix=settings.prefix, exclude=settings.exclude)
    layers = [first, *(first.to(device) for device in devices[1:])]
    files = find_files(path, settings.prefix)
    label = f"{model.name}, version {scanned.number}"
    calls = [] if files.kind == "onnx" else _calls(first, options)

    stored = _samples_to_keep(samples_path(files), first, calls, options.store)
    relevant = [
        sample
        for sample in stored
        if sample.function not in settings.exclude
        and (not options.functions or sample.function in options.functions)
    ]
    passed = not relevant or _report(f"{label}, against its stored samples", relevant, layers)
    try:
        samples = _paddle_samples(files, calls, options)
    except NoPaddleError as error:
        if options.needs_paddle or not relevant:
            raise
        say(f"Only the stored samples were checked: {error}")
        return passed
    passed &= len(samples) == len(calls)
    if samples:
        passed &= _report(f"{label}, against {samples[0].source}", samples, layers)
    if options.store and passed:
        write_samples(samples_path(files), [*stored, *samples])
        say(f"Stored the samples in {samples_path(files)}.")
    elif options.store:
        say("Nothing was stored: only samples that match are.")
    return passed


def _samples_to_keep(path: Path, layer: Layer, calls: Sequence[Call], store: bool) -> list[Sample]:
    """The stored samples, without those that storing replaces."""
    replaced = {call.function for call in calls} if store else set()
    if replaced == set(layer.function_names):
        return []
    return [sample for sample in read_samples(path) if sample.function not in replaced]


def _calls(layer: Layer, options: VerifyOptions) -> list[Call]:
    functions = [layer.function(name) for name in options.functions or layer.function_names]
    if options.inputs and options.shapes:
        raise InputError("--shape is for generated inputs. Give it or --input, not both.")
    if options.inputs:
        if len(functions) > 1 and (options.functions or "forward" not in layer.function_names):
            names = ", ".join(function.name for function in functions)
            raise InputError(f"--input needs one --function, of: {names}.")
        return _given_calls(layer.function("forward") if functions[1:] else functions[0], options)
    shapes = _parse_shapes(options.shapes, functions)
    return [
        Call(function.name, inputs, function.traits.random)
        for function in functions
        for inputs in generate_inputs(function, shapes[function.name], options.seed)
    ]


def _given_calls(function: Function, options: VerifyOptions) -> list[Call]:
    signature = Signature.of_tensors(function.name, function.inputs, function.outputs)
    calls = []
    for _, inputs in read_calls(signature, options.inputs):
        arrays = zip(function.inputs, function.bind(**inputs), strict=True)
        named = {spec.name: array for spec, array in arrays}
        calls.append(Call(function.name, named, function.traits.random))
    return calls


def _parse_shapes(
    texts: Sequence[str], functions: Sequence[Function]
) -> dict[str, dict[str, Shape]]:
    """By function and input. A shape goes to each input of its name, or any, that it fits."""
    shapes: dict[str, dict[str, Shape]] = {function.name: {} for function in functions}
    inputs = [(function.name, spec) for function in functions for spec in function.inputs]
    for text in texts:
        name, shape = parse_shape(text, [spec for _, spec in inputs])
        named = [(function, spec) for function, spec in inputs if name in (None, spec.name)]
        fitting = [(function, spec) for function, spec in named if spec.accepts_shape(shape)]
        for function, spec in fitting or named:
            check_shape(spec, shape)
            shapes[function][spec.name] = shape
    return shapes


def _paddle_samples(
    files: LayerFiles, calls: Sequence[Call], options: VerifyOptions
) -> list[Sample]:
    answers = ask_paddle(files, calls, options.tolerance, options.python, options.timeout)
    for name in answers.borrowed_weights:
        say(f"Paddle cannot name the weights of '{name}', so it got them as jitserve reads them.")
    for call, result in zip(calls, answers.results, strict=True):
        if isinstance(result, str):
            inputs = ", ".join(map(describe_array, call.inputs.values()))
            say(f"{call.function}({inputs}) is not compared. {result}")
    samples = [result for result in answers.results if isinstance(result, Sample)]
    if len(samples) < len(calls) and not options.inputs:
        say("If the generated inputs are the cause, give --shape or --input.")
    return samples


def _report(title: str, samples: Sequence[Sample], layers: Sequence[Layer]) -> bool:
    rows, failures, random = [], 0, 0
    for sample in samples:
        inputs = [f"{name}: {describe_array(array)}" for name, array in sample.inputs.items()]
        for layer in layers:
            call = (sample.function, inputs, layer.device)
            for each in check(layer, sample):
                errors = ("" if e is None else f"{e:.2g}" for e in (each.absolute, each.relative))
                verdict = "random" if each.is_random else "ok"
                result = f"MISMATCH: {each.problem}" if each.problem else verdict
                rows.append((*call, each.output, *errors, result))
                failures += each.problem is not None
                random += each.is_random
                call = ("", [], "")
    say(f"{title}:")
    print_table(_COLUMNS, rows)
    if random:
        say(
            f"{random} of {len(rows)} outputs are random, so their values cannot be compared. "
            "They lie no further from Paddle's answer than its other draws do."
        )
    if failures:
        say(f"{failures} of {len(rows)} outputs differ.")
    elif random < len(rows):
        say("All other outputs match." if random else "All outputs match.")
    return not failures
