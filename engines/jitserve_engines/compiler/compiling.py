"""From saved functions to compiled ones: lower, rewrite, analyse, store, confirm."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from jitserve_engines import formats
from jitserve_engines.backends import opening
from jitserve_engines.backends.numeric_checks import confirm_rows
from jitserve_engines.backends.registry import as_device
from jitserve_engines.compiler import lowering
from jitserve_engines.compiler.equivalence import compile_equivalent
from jitserve_engines.compiler.parking import park_weights
from jitserve_engines.compiler.passes.rewrite import rewrite, was_changed
from jitserve_engines.compiler.passes.traits import analyse
from jitserve_engines.compiler.peak_memory import peak_bytes
from jitserve_engines.compiler.shared_weights import rewrite_together
from jitserve_engines.errors import Error, LoadError, ShortageError, UnsupportedError
from jitserve_engines.runtime.devices import Device
from jitserve_engines.runtime.engine import Engine
from jitserve_engines.runtime.memory import release_graphs
from jitserve_engines.storage import cache
from jitserve_engines.storage.compiled import CompiledFunction, CompiledLayer
from jitserve_engines.storage.store import Store
from jitserve_engines.tensors.signature import Attribute


def compile_model(
    model: ir.Model, device: str | Device = "cpu", *, name: str = "forward", rewritten: bool = True
) -> Engine:
    """An engine for `model`, which is neither changed nor needed afterwards. Nothing is cached."""
    device = as_device(device)
    originals = {name: model} if rewritten else {}
    model = model.clone()
    if rewritten:
        rewrite(model)
    function = compile_models({name: model}, originals=originals).functions[0]
    function.log_notes()
    engine = opening.open_engine(function, device)
    del model
    release_graphs(function.weight_bytes)
    return engine


def compile_layer(
    saved: formats.SavedLayer, key: str | None = None, most_bytes: float = math.inf
) -> CompiledLayer:
    """Compile every function, and keep the result in the cache under `key`, if there is one.

    Raises `ShortageError` if that would take more memory than `most_bytes`. The weights leave
    memory early, unless the caller keeps `saved`.
    """
    originals = lower_layer(saved)
    attributes, parameter_bytes = saved.attributes, saved.parameter_bytes
    del saved
    models = rewrite_together({name: _copy(name, model) for name, model in originals.items()})
    if (nbytes := peak_bytes(originals.values(), models.values())) > most_bytes:
        raise ShortageError("compiling it needs more memory than it was given.", nbytes)
    return compile_models(models, attributes, parameter_bytes, key, originals, park=True)


def lower_layer(saved: formats.SavedLayer) -> dict[str, ir.Model]:
    """Raises one `UnsupportedError` with the problems of all functions."""
    models: dict[str, ir.Model] = {}
    problems: dict[str, Sequence[str]] = {}
    for name in saved.functions:
        try:
            models[name] = lower_function(saved, name)
        except UnsupportedError as error:
            problems.update(error.problems)
    if problems:
        raise UnsupportedError(problems, of_layer=True)
    return models


def lower_function(saved: formats.SavedLayer, name: str) -> ir.Model:
    function = saved.functions[name]
    if isinstance(function, formats.OnnxFunction):
        return function.model
    return lowering.lower(name, function.program, function.weights)


def compile_models(
    models: Mapping[str, ir.Model],
    attributes: Sequence[Attribute] = (),
    parameter_bytes: int = 0,
    key: str | None = None,
    originals: Mapping[str, ir.Model] | None = None,
    park: bool = False,
) -> CompiledLayer:
    """Put `models` into one store, in which they share equal weights.

    `originals` are the same before our rewrites. A rewrite that changed an answer is undone.
    With `park`, the large weights of both are read from that store afterwards.
    """

    def fill(store: Store) -> CompiledLayer:
        if park:
            park_weights(models.values(), (originals or {}).values(), store)
            release_graphs(parameter_bytes)
        functions = [
            _compile(name, model, (originals or {}).get(name), store)
            for name, model in models.items()
        ]
        layer = CompiledLayer(tuple(functions), tuple(attributes), parameter_bytes)
        store.seal(layer.manifest())
        return layer

    return cache.build(key, fill)


def _compile(
    name: str, model: ir.Model, original: ir.Model | None, store: Store
) -> CompiledFunction:
    if not was_changed(model):
        original = None  # Its plain form is the same, and need not be packed a second time.
    with reporting_malformed(name):
        function, model = compile_equivalent(name, model, original, store)
    traits = analyse(model)
    if traits.mixes_rows is None:
        traits = confirm_rows(opening.open_engine(function, as_device("cpu")), traits)
    return dataclasses.replace(function, traits=traits)


def _copy(name: str, model: ir.Model) -> ir.Model:
    with reporting_malformed(name):
        model.graph.sort()  # Back ends accept nodes in any order, but cloning does not.
        return model.clone()


@contextlib.contextmanager
def reporting_malformed(name: str) -> Iterator[None]:
    try:
        yield
    except (Error, OSError):
        raise
    except Exception as error:  # The ONNX libraries raise all kinds on a malformed graph.
        raise LoadError(f"function '{name}' has a malformed graph: {error}") from error
