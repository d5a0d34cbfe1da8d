"""Turns a version's files into warm pools. It blocks, so it runs off the event loop."""

import contextlib
import logging
from collections.abc import Collection, Sequence
from time import monotonic

from jitserve.functions.code import Code
from jitserve.functions.engine import PythonEngine
from jitserve.repository.model_settings import FunctionSettings, ModelSettings
from jitserve.repository.scan import CODE_FILE, VersionSource
from jitserve.repository.served import ServedFunction, ServedVersion
from jitserve.scheduling.lane import Batching, Lane
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.scheduler import Scheduler
from jitserve.scheduling.workers import Workers
from jitserve.settings import Settings
from jitserve.signature import Signature
from jitserve_engines.declarations import FILE_NAME
from jitserve_engines.errors import LoadError
from jitserve_engines.formats import LayerFiles
from jitserve_engines.layer import Function, Layer
from jitserve_engines.loading import load_files
from jitserve_engines.runtime.devices import as_device, parse_devices
from jitserve_engines.samples import warm
from jitserve_engines.signature import Traits
from jitserve_engines.verification.checking import require_stored_samples
from jitserve_engines.versions import find_files

log = logging.getLogger(__name__)

_WARM_SECONDS = 2.0
_PLAIN_CALLS = 16
_ASYNC_CALLS = 64


def load_version(
    model: str, source: VersionSource, settings: Settings, scheduler: Scheduler
) -> ServedVersion:
    """Raises `Error` if any function cannot be served on every device."""
    started = monotonic()
    own = source.settings
    with contextlib.ExitStack() as on_failure:
        code = None if source.code is None else Code(model, source.code)
        if code is not None:
            on_failure.callback(code.close)
        written = {} if code is None else code.engines
        layer, functions, platform = None, dict[str, ServedFunction](), "python"
        if source.has_layer:
            files = find_files(source.path, own.prefix, own.declarations)
            layer, functions = _load_layer(model, files, own, settings, scheduler)
            platform = "onnx" if files.kind == "onnx" else "paddle_jit"
        check_function_names(source, functions, written)
        for name, engine in written.items():
            if name not in own.exclude:
                functions[name] = _serve_python(engine, source, settings)
        on_failure.pop_all()
    return ServedVersion(
        model,
        source,
        functions,
        layer.saved_attributes if layer else (),
        platform,
        parameter_bytes=layer.parameter_bytes if layer else 0,
        load_seconds=monotonic() - started,
        code=code,
    )


def check_function_names(
    source: VersionSource, saved: Collection[str], written: Collection[str]
) -> None:
    """Raises `LoadError` unless the saved and the Python functions and the settings agree."""
    own = source.settings
    written = [name for name in written if name not in own.exclude]
    if clashes := set(saved) & set(written):
        raise LoadError(
            f"'{min(clashes)}' is both a saved function and one in {CODE_FILE}. Rename the latter."
        )
    if not saved and not written:
        raise LoadError(f"{CODE_FILE} has nothing to serve. Mark a function @jitserve.function.")
    declared = own.declarations
    if misplaced := {*declared.shapes, *declared.outputs} & set(written):
        raise LoadError(
            f"{FILE_NAME} has `shapes` or `outputs` for the Python function '{min(misplaced)}'. "
            "They are for saved functions."
        )
    unknown = own.functions.keys() - {*saved, *written, *own.exclude}
    if unknown and not source.has_unread_code:
        raise LoadError(
            f"{FILE_NAME} has settings for function '{min(unknown)}', "
            f"but the functions are: {', '.join([*saved, *written])}."
        )


def choose_batching(traits: Traits, settings: FunctionSettings) -> Batching:
    rows = settings.max_batch_rows
    if traits.random:  # Whatever the settings say: a seeded call's draws must be its own.
        return Batching(False, "it draws random numbers", rows)
    if settings.batching != "auto":
        reason = f"it is turned {'on' if settings.batching else 'off'} in {FILE_NAME}"
        return Batching(settings.batching, reason, rows, forced=settings.batching)
    if traits.mixes_rows is None:
        return Batching(True, "its graph proves that rows are independent", rows)
    return Batching(False, traits.mixes_rows, rows)


def _load_layer(
    model: str, files: LayerFiles, own: ModelSettings, settings: Settings, scheduler: Scheduler
) -> tuple[Layer, dict[str, ServedFunction]]:
    devices = parse_devices(own.devices or settings.devices)
    first = load_files(files, devices[0], own.exclude)
    layers = [first, *(first.to(device) for device in devices[1:])]
    for note in first.notes:
        log.info("%s: %s", model, note)
    if count := require_stored_samples(files, layers, own.exclude):
        log.info("%s: %d stored samples pass on every device", model, count)
    workers = [scheduler.workers(device) for device in devices]
    return first, {
        name: _serve(
            f"{model}.{name}",
            [layer.function(name) for layer in layers],
            workers,
            own.for_function(name),
            settings,
        )
        for name in first.function_names
    }


def _serve(
    label: str,
    copies: Sequence[Function],
    workers: Sequence[Workers],
    own: FunctionSettings,
    settings: Settings,
) -> ServedFunction:
    """`copies` has the function once for each device."""
    function = copies[0]
    examples = [warm(copy.engine, _WARM_SECONDS) for copy in copies]
    size = own.engines or settings.engines
    pools = [Pool(copy.engine, each, size) for copy, each in zip(copies, workers, strict=True)]
    queue = CallQueue(settings.max_queue, settings.max_queue_bytes)
    batching = choose_batching(function.traits, own)
    signature = Signature(function.name, function.inputs, function.outputs)
    lane = Lane(label, pools, queue, batching, function.traits.bounded, len(signature.required))
    return ServedFunction(signature, lane, own.timeout or settings.timeout, examples[0])


def _serve_python(
    engine: PythonEngine, source: VersionSource, settings: Settings
) -> ServedFunction:
    """A number of engines that is meant for a layer says nothing about threads that mostly wait."""
    signature = engine.definition.signature
    own = source.settings.for_function(signature.name)
    table = source.settings.functions.get(signature.name) if source.has_layer else own
    usual = _ASYNC_CALLS if engine.definition.is_async else _PLAIN_CALLS
    threads = (table and table.engines) or max(usual, 2 * as_device("cpu").cores)
    lane = engine.lane(threads, CallQueue(settings.max_queue, settings.max_queue_bytes))
    return ServedFunction(signature, lane, own.timeout or settings.timeout, None)
