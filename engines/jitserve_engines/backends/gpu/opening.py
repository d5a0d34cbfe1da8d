"""Opens a function on a GPU. For TensorRT, it first finds the shapes to build an engine for."""

import contextlib
import logging
import math
from collections.abc import Iterable, Sequence

from jitserve_engines.backends.gpu import graphs, libraries, providers
from jitserve_engines.backends.gpu.engine import GpuEngine, ProviderEngine, TensorRt
from jitserve_engines.backends.gpu.engine_cache import EngineCache
from jitserve_engines.backends.gpu.profiles import Extent, Profile
from jitserve_engines.backends.numeric_checks import answers_alike
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.errors import DeviceError, InputError
from jitserve_engines.runtime.devices import Device, host_cpu
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.trial_runs import time_limit
from jitserve_engines.storage import cache
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.inventing import candidates_of_size
from jitserve_engines.tensors.signature import DYNAMIC, TensorSpec

_SIZES = (1, 2, 3, 4, 8, 16, 32, 48, 64, 128, 224, 256, 512, 1024)
_SAFER_SIZE, _USUAL_SIZE = 48, 256
_ROWS = (64, 32, 16, 8, 4, 2, 1)
# An engine holds the working memory of its largest shapes at all times.
_MOST_ELEMENTS = 1 << 24
_MOST_ROWS_TIMES_SIZE = 32 * 512
_SECONDS_FOR_A_BOUND = 20.0
_NEEDS_INNER_SHAPES = "no associated shape profiles provided"
_LEFT_TO_CUDA = "On device '%s', CUDA runs function '%s', because %s."

_log = logging.getLogger(__name__)


class _Incompatible(Exception):
    """Why TensorRT leaves a function to CUDA, in words that follow "because"."""


def open_on_gpu(function: CompiledFunction, device: Device) -> GpuEngine:
    """Raises `DeviceError`."""
    graph = graphs.checked_graph(function)
    session = providers.open_session(function, graph.serialized, device, providers.cuda(device))
    reference = OrtEngine(function, host_cpu())
    names = [argument.name for argument in session.get_inputs()]
    tensorrt = None
    try:
        if libraries.uses_tensorrt(device):
            tensorrt = _open_tensorrt(reference, graph, names, device)
    except _Incompatible as reason:
        if missing := libraries.what_is_missing(device):
            raise providers.unusable(device, missing) from None
        _log.warning(_LEFT_TO_CUDA, device, function.name, reason)
    engine = GpuEngine(ProviderEngine(function, device, session), tensorrt, reference)
    _verify(engine, reference)
    reference.drop_scratch()
    return engine


def _verify(engine: GpuEngine, reference: OrtEngine) -> None:
    function = engine.compiled
    # The GPU alone refuses some valid inputs, such as invented ones that scatter to one place.
    trials = (engine.without_fallback(), engine)
    if not any(
        answers_alike(reference, each, precision=function.traits.precision) for each in trials
    ):
        raise DeviceError(
            f"on device '{engine.device}', function '{function.name}' does not give the answers "
            "that it gives on 'cpu'. Use 'cpu' for this model."
        )


def _open_tensorrt(
    reference: OrtEngine, graph: graphs.CheckedGraph, names: Sequence[str], device: Device
) -> TensorRt:
    function = reference.compiled
    if graph.has_float64:
        raise _Incompatible("TensorRT would round its float64 to float32")
    if not function.traits.bounded:  # No profile would keep TensorRT from building during calls.
        raise _Incompatible("it has a loop, or its values may decide sizes")
    fingerprint = libraries.tensorrt_fingerprint(device)
    key = cache.key_beside(function.store, function.name, "TensorRT", fingerprint)
    files = EngineCache(key)

    def build(profile: Profile, is_split: bool, files: EngineCache) -> TensorRt:
        shapes = {} if is_split else profile.options(names, function.inputs)
        chosen = providers.tensorrt(device, files.options() | shapes)
        try:
            session = providers.open_session(function, graph.serialized, device, chosen)
        except DeviceError as error:
            if is_split or _NEEDS_INNER_SHAPES not in str(error.__cause__):
                raise
            return build(profile, True, EngineCache(key))
        engine = ProviderEngine(function, device, session)
        if is_split:
            _build_by_running(engine, profile)
        files.keep({"profile": profile, "split": is_split})
        return TensorRt(engine, profile, files)

    if kept := files.facts:
        return build(Profile(*map(Extent._make, kept["profile"])), kept["split"], files)
    *wider, narrowest = _find_profiles(reference)
    for profile in wider:
        with contextlib.suppress(DeviceError):
            return build(profile, False, EngineCache(key))
    return build(narrowest, False, files)


def _build_by_running(engine: OrtEngine, profile: Profile) -> None:
    """Where TensorRT takes a graph in parts, each part's range grows to the shapes that it sees."""
    for rows, size in (profile.least, profile.most):
        refusal = None
        for inputs in candidates_of_size(engine.inputs, rows, size):
            try:
                engine.run(inputs)
                break
            except InputError as error:
                refusal = error
        else:
            name = engine.compiled.name
            raise providers.unusable(engine.place, f"it cannot build function '{name}': {refusal}")


def _find_profiles(engine: Engine) -> list[Profile]:
    """Ranges whose ends `engine` accepts, the widest first.

    TensorRT needs valid ends, and is stricter than the CPU, as with a window beyond its image.
    """
    specs = engine.inputs
    has_sizes = any(DYNAMIC in (spec.shape or ())[1:] for spec in specs)
    extents = [Extent(1, size) for size in (_SIZES if has_sizes else (1,))]
    extents = [each for each in extents if _elements(specs, each) <= _MOST_ELEMENTS]
    if (least := _first_accepted(engine, extents)) is None:
        raise _Incompatible("no shapes were found that it accepts")
    larger = [each for each in reversed(extents) if each.size >= least.size]
    widest = _first_accepted(engine, larger) or least
    moderate = (each for each in larger if each.size <= min(widest.size, _USUAL_SIZE))
    usual = _first_accepted(engine, moderate) or least
    affordable = (
        least._replace(rows=rows)
        for rows in _ROWS
        if rows * widest.size <= _MOST_ROWS_TIMES_SIZE
        if _elements(specs, widest._replace(rows=rows)) <= _MOST_ELEMENTS
    )
    longest = _first_accepted(engine, affordable) or least
    most = Extent(longest.rows, widest.size)
    safer = (each for each in extents if _SAFER_SIZE <= each.size < usual.size)
    starts = dict.fromkeys([least, _first_accepted(engine, safer) or usual, usual])
    return [Profile(start, usual, most) for start in starts]


def _first_accepted(engine: Engine, extents: Iterable[Extent]) -> Extent | None:
    with time_limit(_SECONDS_FOR_A_BOUND) as limit:
        for extent in extents:
            tried = candidates_of_size(engine.inputs, extent.rows, extent.size)
            if any(limit.attempt(engine, inputs, all_cores=True) is not None for inputs in tried):
                return extent
    return None


def _elements(specs: Sequence[TensorSpec], extent: Extent) -> int:
    return sum(math.prod(extent.shape(spec)) for spec in specs)
