"""Writes a function into a weight store: its portable graph, and onnxruntime's optimised one."""

import dataclasses
import errno
import functools
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.backends.onnxruntime import optimisers, sessions
from jitserve_engines.compiler import (
    blocked_channels,
    blocked_gates,
    blocked_products,
    blocked_sums,
)
from jitserve_engines.compiler.parking import ParkedTensor
from jitserve_engines.corrections import (
    accuracy,
    bfloat16,
    column_blocks,
    guards,
    half_casts,
    heap,
    padding,
    quantised,
    scatter_order,
    seeding,
    specification,
)
from jitserve_engines.corrections.editor import inferred_types
from jitserve_engines.errors import LoadError, UnsupportedError
from jitserve_engines.formats.onnx_signature import public_name
from jitserve_engines.graph.protos import graphs_of
from jitserve_engines.graph.reading import all_graphs, all_nodes, shape_of
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.storage.store import Span, Store
from jitserve_engines.tensors.contents import bytes_of
from jitserve_engines.tensors.signature import TensorSpec

KEEPS_WEIGHTS = "jitserve.keeps_weights"
"""Marks, in `model.meta`, a model into whose weights nothing may be folded."""
SHARES_LARGE_WEIGHTS = "jitserve.shares_large_weights"
"""Marks one whose products must pack their weights as other functions' do, to share them."""

_SMALLEST_SHARED = 2048  # Smaller tensors stay in the graph: each shared one costs a mapping.
_PASSABLE = {
    ir.DataType[name]
    for name in (
        *("BOOL", "STRING", "BFLOAT16", "FLOAT16", "FLOAT", "DOUBLE"),
        *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
    )
}


def pack(name: str, model: ir.Model, store: Store, plain: bool = False) -> CompiledFunction:
    """`model` is left as it was. Raises `LoadError`, or `OSError` if the store's disk is full.

    A `plain` function is only for comparing: it has no optimisers, and cannot be exported.
    """
    disabled: tuple[str, ...] = optimisers.FOLDING if model.meta.get(KEEPS_WEIGHTS) else ()
    if model.meta.get(SHARES_LARGE_WEIGHTS):
        disabled += (blocked_products.NAME,)
    model = model.clone()
    _normalise(model)
    inputs, outputs = tensor_specs(name, model.graph)
    source = Span(0, 0) if plain else _write(model, store)[0]
    specification.enforce(name, model)
    seeding.seed_draws(model)
    accuracy.correct(model)
    disabled += padding.hindering_optimisers(model)
    guards.protect(name, model)
    bfloat16.carry(model.graph)
    portable, weight_bytes = _write(model, store)
    for_cpu = portable
    if _edit_for_cpu(model):
        for_cpu = _write(model, store)[0]
        disabled += quantised.hindering_optimisers(model)
    function = CompiledFunction(
        name, inputs, outputs, store, weight_bytes, portable, source, for_cpu, disabled=disabled
    )
    return function.plain() if plain else function


def optimise(function: CompiledFunction) -> CompiledFunction:
    """The function with its optimised graph in its store. Raises as `pack` does."""
    return dataclasses.replace(function, optimised=_optimise(function))


def tensor_specs(
    name: str, graph: ir.Graph
) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """A graph's inputs and outputs, under their saved names."""
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    problems = [
        f"'{value.name}' has type {value.type}, but only tensors of booleans, strings, "
        "integers and real numbers can be passed"
        for value in (*inputs, *graph.outputs)
        if not isinstance(value.type, ir.TensorType) or value.dtype not in _PASSABLE
    ]
    if not graph.outputs:
        problems.append("it has no outputs")
    if problems:
        raise UnsupportedError({name: problems})
    return tuple(map(_spec, inputs)), tuple(map(_spec, graph.outputs))


def _spec(value: ir.Value) -> TensorSpec:
    assert value.dtype is not None
    dtype = np.dtype(object) if value.dtype == ir.DataType.STRING else value.dtype.numpy()
    return TensorSpec(public_name(value), dtype, shape_of(value))


def _normalise(model: ir.Model) -> None:
    """Make every weight an initializer that callers cannot replace, so that it can be packed."""
    if model.functions:
        common.InlinePass()(model)
    common.RemoveInitializersFromInputsPass()(model)
    common.LiftConstantsToInitializersPass(size_limit=_SMALLEST_SHARED // 8)(model)
    model.ir_version = max(model.ir_version, 4)  # Before, initializers had to be inputs.
    if any(value.type is None for value in model.graph.outputs):
        common.ShapeInferencePass(strict_mode=False)(model)


def _edit_for_cpu(model: ir.Model) -> bool:
    """Make the edits that would only hinder other devices. False if it needs none."""
    edits = [guards.answer_empty_einsums(model), scatter_order.keep_order(model)]
    edits += [_keep_roundings(model), heap.limit(model)]
    return any([*edits, column_blocks.divide_large_products(model)])


def _keep_roundings(model: ir.Model) -> bool:
    nodes = list(all_nodes(model.graph))
    is_quantised = any(node.op_type in quantised.OPS for node in nodes)
    if not is_quantised and not half_casts.may_have_any(model.graph, nodes):
        return False
    with inferred_types(model):
        quantised.keep_exact(model)
        half_casts.keep_rounding(model)
    common.LiftConstantsToInitializersPass(size_limit=_SMALLEST_SHARED // 8)(model)
    return True


def _write(model: ir.Model, store: Store) -> tuple[Span, int]:
    """Where the graph lies, and the size of the large weights, which it reads from the store."""
    shared: dict[ir.Value, ir.TensorProtocol] = {}
    try:
        for graph in all_graphs(model):
            for name, value in graph.initializers.items():
                tensor = value.const_value
                if tensor is not None and _is_shared(tensor):
                    shared[value] = tensor
                    value.const_value = _stored(name, tensor, store)
        span = store.add(ir.to_proto(model).SerializeToString())
    finally:
        for value, tensor in shared.items():
            value.const_value = tensor
    return span, sum(tensor.nbytes for tensor in shared.values())


def _is_shared(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes >= _SMALLEST_SHARED


def _stored(name: str, tensor: ir.TensorProtocol, store: Store) -> ir.ExternalTensor:
    if isinstance(tensor, ParkedTensor) and tensor.store is store:
        offset, length = tensor.span
    else:
        offset, length = store.add(raw_bytes(tensor))
    shape = ir.Shape(tensor.shape.numpy())
    return ir.ExternalTensor(store.name, offset, length, tensor.dtype, shape=shape, name=name)


def raw_bytes(tensor: ir.TensorProtocol) -> bytes | memoryview:
    if tensor.dtype.bitwidth < 8:  # numpy holds these unpacked.
        return tensor.tobytes()
    return bytes_of(tensor.numpy()).data


def _optimise(function: CompiledFunction) -> Span | None:
    """Let onnxruntime optimise the graph and pack its weights once, and keep the result.

    Returns None where that cannot be kept. Each session then optimises for itself.
    """
    folder = function.store.folder()
    if folder is None or function.is_plain:
        sessions.check_loadable(function)
        return None
    graph_file, weights_file = folder / "optimised.onnx", folder / "optimised.weights"

    def optimised(graph: bytes) -> onnx.ModelProto:
        sessions.save_optimised(function, graph, graph_file, weights_file, _SMALLEST_SHARED)
        return onnx.load_model(graph_file, load_external_data=False)

    try:
        read = functools.partial(_contents, weights_file, function.store)
        graph = blocked_channels.fill_blocks(function.store.read(function.for_cpu), read)
        model = blocked_gates.optimise_around(graph, optimised)
        blocked_sums.fuse_sums(model.graph)
        if blocked_products.NAME not in function.disabled:
            blocked_products.convolve_products(model, function.store, read)
        _adopt_weights(model.graph, weights_file, function.store)
    except Exception as error:
        if isinstance(error, OSError) or shutil.disk_usage(folder).free < 1 << 20:
            raise OSError(errno.ENOSPC, "no room for the optimised graph") from error
        if not isinstance(error, LoadError):
            raise
        sessions.check_loadable(function)
        return None
    finally:
        graph_file.unlink(missing_ok=True)
        weights_file.unlink(missing_ok=True)
    return function.store.add(model.SerializeToString())


def _contents(weights_file: Path, store: Store, tensor: onnx.TensorProto) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    span = Span(int(entries["offset"]), int(entries["length"]))
    return store.read(span) if entries["location"] == store.name else _read(weights_file, span)


def _read(weights_file: Path, span: Span) -> bytes:
    with weights_file.open("rb") as file:  # A mapping would keep all of them resident.
        file.seek(span.offset)
        data = file.read(span.length)
    if len(data) != span.length:
        raise OSError(errno.ENOSPC, "the optimised weights are cut short")
    return data


def _adopt_weights(graph: onnx.GraphProto, weights_file: Path, store: Store) -> None:
    """Copy the tensors that onnxruntime wrote into the store, and point the graph at them."""

    def adopt(offset: str, length: str) -> Span:
        return store.add(_read(weights_file, Span(int(offset), int(length))))

    for tensor in [t for each in graphs_of(graph) for t in each.initializer if t.external_data]:
        entries = {entry.key: entry for entry in tensor.external_data}
        if entries["location"].value == store.name:
            continue
        entries["location"].value = store.name
        span = adopt(entries["offset"].value, entries["length"].value)
        entries["offset"].value = str(span.offset)
        for key, entry in entries.items():
            if key.startswith("prepacked"):  # Its value is `kernel|offset;length;checksum|...`.
                entry.value = re.sub(
                    r"\|(\d+);(\d+);", lambda m: "|{};{};".format(*adopt(m[1], m[2])), entry.value
                )
