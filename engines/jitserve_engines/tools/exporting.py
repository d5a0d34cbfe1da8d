"""Saves a layer as ONNX files that load back as the same layer. See docs/reference/export.md."""

import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from jitserve_engines import formats
from jitserve_engines.backends.optional_inputs import DefaultingEngine
from jitserve_engines.compiler import compiling
from jitserve_engines.compiler.packing import tensor_specs
from jitserve_engines.compiler.unpacking import unpack
from jitserve_engines.errors import InputError
from jitserve_engines.formats.onnx_defaults import restore_defaults
from jitserve_engines.formats.versions import find_files
from jitserve_engines.graph.nodes import SAVED_NAME
from jitserve_engines.layer import Function, Layer
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.tensors.signature import Attribute
from jitserve_engines.tools.destination import Destination, write_files
from jitserve_engines.tools.onnx_writing import declare_rank, infer_ranks, write_models
from jitserve_engines.verification.sample_file import (
    Sample,
    read_samples,
    samples_path,
    write_samples,
)


def export(
    source: str | os.PathLike[str] | Layer,
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    prefix: str | None = None,
    exclude: Collection[str] = (),
) -> list[Path]:
    """Write a saved or loaded layer to the model folder or `.onnx` file `out`, and list its files.

    `prefix` and `exclude` are as for `load`. Raises `InputError` if `out` cannot be written.
    """
    destination = Destination.parse(out, overwrite)
    exclude = (exclude,) if isinstance(exclude, str) else tuple(exclude)
    if isinstance(source, Layer):
        names = [name for name in source.function_names if name not in exclude]
        models = {name: model_of(source.function(name)) for name in names}
        return save(models, source.saved_attributes, destination)
    files = find_files(source, prefix)
    saved = formats.read_layer(files, exclude)
    destination.check(saved.functions)
    samples = [s for s in read_samples(samples_path(files)) if s.function in saved.functions]
    return save(lowered(saved), saved.attributes, destination, samples)


def save(
    models: Mapping[str, ir.Model],
    attributes: Sequence[Attribute],
    destination: Destination,
    samples: Sequence[Sample] = (),
    beside: Mapping[Path, bytes] | None = None,
) -> list[Path]:
    """`beside` has further files, by their paths within the folder."""
    if not models:
        raise InputError("every function is excluded. Leave at least one.")
    further = destination.lacking(beside or {})

    def fill(folder: Path) -> list[Path]:
        written = write_files(further, folder)
        written += write_models(models, attributes, folder, destination.prefix)
        if samples and destination.owns_folder:
            written.append(folder / destination.samples_name)
            write_samples(written[-1], samples)
        return written

    return destination.write(models, fill)


def lowered(saved: formats.SavedLayer) -> dict[str, ir.Model]:
    """Without rewrites, which would make functions' shared weights differ. Loading applies them."""
    models = compiling.lower_layer(saved)
    for name, function in saved.functions.items():
        if isinstance(function, formats.PaddleFunction):
            infer_ranks(models[name])
            pairs = zip(models[name].graph.outputs, function.program.body.results, strict=True)
            for output, declared in pairs:
                declare_rank(output, len(declared.shape or ()))
    return models


def model_of(function: Function) -> ir.Model:
    """The graph that a function's engine runs, with the function's own names on its tensors."""
    compiled = getattr(function.engine, "compiled", None)
    if not isinstance(compiled, CompiledFunction):
        raise InputError(
            f"function '{function.name}' runs on a {type(function.engine).__name__}, which has no "
            "graph to save. Use an engine from Graph.optimize or from a loaded layer."
        )
    engine = function.engine
    overridable = engine.overriding.compiled if isinstance(engine, DefaultingEngine) else None
    model = unpack(compiled if overridable is None else overridable.function)
    names = [spec.name for spec in (*function.inputs, *function.outputs)]
    if [spec.name for side in tensor_specs(function.name, model.graph) for spec in side] != names:
        _rename(model, names)
    if overridable is not None:
        restore_defaults(model, overridable.default_values())
    return model


def _rename(model: ir.Model, names: Sequence[str]) -> None:
    """Give the inputs and outputs these names, and move all other values out of their way."""
    ends = [*model.graph.inputs, *model.graph.outputs]
    values = [value for node in model.graph.all_nodes() for value in node.outputs]
    values += [v for graph in model.graphs() for v in (*graph.inputs, *graph.initializers.values())]
    taken = {*names, *(value.name for value in values)}
    for value in dict.fromkeys(values):
        if value.name in names:
            spare = (f"{value.name}#{number}" for number in itertools.count())
            value.name = next(name for name in spare if name not in taken)
    named: dict[str, ir.Value] = {}
    for value, name in zip(ends, names, strict=True):
        value.metadata_props.pop(SAVED_NAME, None)
        if name in named or value in named.values():
            value.metadata_props[SAVED_NAME] = name
        else:
            value.name, named[name] = name, value
