"""Turns a version's files into warm pools. It blocks, so it runs off the event loop."""

import logging
from collections.abc import Sequence
from time import monotonic

from jitserve.repository.model_settings import FILE_NAME, FunctionSettings
from jitserve.repository.scan import VersionSource
from jitserve.repository.served import ServedFunction, ServedVersion
from jitserve.scheduling.lane import Batching, Lane
from jitserve.scheduling.pool import Pool
from jitserve.scheduling.queue import CallQueue
from jitserve.scheduling.scheduler import Scheduler
from jitserve.scheduling.workers import Workers
from jitserve.settings import Settings
from jitserve.signature import Signature
from jitserve_engines.errors import LoadError
from jitserve_engines.layer import Function
from jitserve_engines.loading import find_files, load
from jitserve_engines.runtime.devices import parse_devices
from jitserve_engines.samples import warm
from jitserve_engines.signature import Traits

log = logging.getLogger(__name__)

_WARM_SECONDS = 2.0


def load_version(
    model: str, source: VersionSource, settings: Settings, scheduler: Scheduler
) -> ServedVersion:
    """Raises `Error` if any function cannot be served on every device."""
    started = monotonic()
    own = source.settings
    devices = parse_devices(own.devices or settings.devices)
    first = load(source.path, devices[0], prefix=own.prefix, exclude=own.exclude)
    layers = [first, *(first.to(device) for device in devices[1:])]
    if unknown := own.functions.keys() - {*first.function_names, *own.exclude}:
        raise LoadError(
            f"{FILE_NAME} has settings for function '{min(unknown)}', "
            f"but the functions are: {', '.join(first.function_names)}."
        )
    for note in first.notes:
        log.info("%s: %s", model, note)
    workers = [scheduler.workers(device) for device in devices]
    functions = {
        name: _serve(
            f"{model}.{name}",
            [layer.function(name) for layer in layers],
            workers,
            own.for_function(name),
            settings,
        )
        for name in first.function_names
    }
    is_onnx = find_files(source.path, own.prefix).kind == "onnx"
    return ServedVersion(
        model,
        source,
        functions,
        first.saved_attributes,
        platform="onnx" if is_onnx else "paddle_jit",
        parameter_bytes=first.parameter_bytes,
        load_seconds=monotonic() - started,
    )


def choose_batching(traits: Traits, settings: FunctionSettings) -> Batching:
    rows = settings.max_batch_rows
    if settings.batching != "auto":
        reason = f"it is turned {'on' if settings.batching else 'off'} in {FILE_NAME}"
        return Batching(settings.batching, reason, rows, forced=settings.batching)
    if traits.mixes_rows is None:
        return Batching(True, "its graph proves that rows are independent", rows)
    return Batching(False, traits.mixes_rows, rows)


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
    lane = Lane(label, pools, queue, batching, function.traits.bounded)
    signature = Signature(function.name, function.inputs, function.outputs)
    return ServedFunction(signature, lane, own.timeout or settings.timeout, examples[0])
