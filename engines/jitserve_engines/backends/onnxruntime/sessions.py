"""Opens onnxruntime sessions, with settings that suit a server."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from jitserve_engines.backends.onnxruntime import arenas, errors, optimisers
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.memory import release_heap
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import DYNAMIC, Array

CPU_PROVIDER = "CPUExecutionProvider"
SILENT = 4

_LARGEST_FOLDED_BYTES = 64 << 20
_FIRST_BLOCK_BYTES = 1 << 20

onnxruntime.set_default_logger_severity(SILENT)


class Arena(NamedTuple):
    """See `arenas.limited`."""

    nbytes: int
    exact: bool


def open_session(
    function: CompiledFunction, device: Device, threads: int = 1, arena: Arena | None = None
) -> Any:
    """A session on the CPU that maps the store's weights. Raises `LoadError`."""

    def options() -> Any:
        made = _options(function, threads)
        if arena is not None:
            made.add_session_config_entry("session.use_env_allocators", "1")
            # A pattern is one more block, as large as all that the first run left.
            made.enable_mem_pattern &= not arena.exact
        return made

    with device.pinned(), arenas.limited(*arena) if arena else contextlib.nullcontext():
        return _open_on_cpu(function, options)


def open_profiled(function: CompiledFunction, file_prefix: Path) -> Any:
    """A session on one core of the CPU, which records each kernel until `end_profiling`."""

    def options() -> Any:
        made = _options(function, threads=1)
        made.enable_profiling, made.profile_file_prefix = True, str(file_prefix)
        return made

    return _open_on_cpu(function, options)


def _open_on_cpu(function: CompiledFunction, new_options: Callable[[], Any]) -> Any:
    if function.optimised is not None:
        options = new_options()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # onnxruntime cannot read back every graph that it writes.
        with contextlib.suppress(Exception):
            return _open(function, function.store.read(function.optimised), options)
    return _open_and_optimise(function, new_options())


def save_optimised(
    function: CompiledFunction,
    graph: bytes,
    graph_file: Path,
    weights_file: Path,
    smallest_external: int,
) -> None:
    """`graph` is the function's for the CPU, or an edited copy."""
    options = _options(function, threads=1)
    options.optimized_model_filepath = str(graph_file)
    for key, value in {
        "optimized_model_external_initializers_file_name": weights_file.name,
        "optimized_model_external_initializers_min_size_in_bytes": str(smallest_external),
        "save_external_prepacked_constant_initializers": "1",
    }.items():
        options.add_session_config_entry(f"session.{key}", value)
    _open_and_optimise(function, options, graph)


def check_loadable(function: CompiledFunction) -> None:
    _open_and_optimise(function, _options(function, threads=1))


def open_with_providers(function: CompiledFunction, graph: bytes, providers: Any) -> Any:
    """A session of other providers than the CPU's. Raises onnxruntime's own errors."""
    return _open(function, graph, _options(function, threads=1), providers)


def run_once(graph: bytes, feed: Mapping[str, Array]) -> list[Array]:
    """The outputs of a graph as it is written, on one core. Raises onnxruntime's own errors."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    options.log_severity_level = SILENT
    session = onnxruntime.InferenceSession(graph, options, [CPU_PROVIDER], read_config_from_model=0)
    return list(session.run(None, feed))


def _open_and_optimise(function: CompiledFunction, options: Any, graph: bytes = b"") -> Any:
    try:
        return _open(function, graph or function.store.read(function.for_cpu), options)
    except Exception as error:  # onnxruntime's errors have no common base.
        raise errors.load_error(function.name, error) from error


def _open(function: CompiledFunction, graph: bytes, options: Any, providers: Any = None) -> Any:
    store = function.store
    if folder := store.folder():
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    elif function.weight_bytes:
        weights = store.view()  # The session copies what it needs.
        options.add_external_initializers_from_files_in_memory(
            [store.name], [weights], [len(weights)]
        )
    session = onnxruntime.InferenceSession(
        graph,
        options,
        providers or [CPU_PROVIDER],
        disabled_optimizers=optimisers.spelled(optimisers.INEXACT + function.disabled),
        enable_fallback=0,
        read_config_from_model=0,
    )
    if function.weight_bytes >= _FIRST_BLOCK_BYTES:
        release_heap()  # Or the block below would keep resident the pages that packing has freed.
    # An arena never gives back its first block, so make that a small one.
    session.create_ortvalue_from_shape_and_type([1], np.float32, "cpu")
    return session


def _options(function: CompiledFunction, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = SILENT
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    # A memory pattern is kept for every set of shapes ever seen.
    options.enable_mem_pattern = all(
        spec.shape is not None and DYNAMIC not in spec.shape for spec in function.inputs
    )
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for key, value in optimisers.EXACT_SETTINGS.items():
        options.add_session_config_entry(key, value)
    if function.is_plain:  # It runs beside the optimised session, so it must cost little memory.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry(
        "optimization.constant_folding_max_output_size_in_bytes",
        str(max(_LARGEST_FOLDED_BYTES, 4 * function.weight_bytes)),
    )
    return options
