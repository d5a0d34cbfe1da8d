"""Compiles a function with only those optimisations that leave its answers as they are.

The plain function has neither our rewrites nor onnxruntime's optimisers. If the optimised one
fails to load, or differs from it on invented inputs, a search finds what to do without.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from functools import partial

import onnx_ir as ir

from jitserve_engines.backends.onnxruntime import optimisers
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from jitserve_engines.compiler import packing
from jitserve_engines.compiler.equivalence.comparison import Comparison, Tolerance
from jitserve_engines.compiler.equivalence.search import culprits
from jitserve_engines.compiler.passes.bounded import is_bounded
from jitserve_engines.compiler.passes.hazards import misreading_optimisers
from jitserve_engines.compiler.passes.precision import precision_of
from jitserve_engines.compiler.passes.rewrite import REWRITES, Rewrite, rewrite
from jitserve_engines.errors import LoadError
from jitserve_engines.graph.reading import all_nodes, kind_of
from jitserve_engines.runtime.devices import host_cpu
from jitserve_engines.storage.compiled import EVERY_OPTIMISER, CompiledFunction
from jitserve_engines.storage.store import Store

_MOST_SECONDS = 30.0
_MOST_QUANTISERS = 8
_FAILS = "fails to load"


def compile_equivalent(
    name: str, model: ir.Model, original: ir.Model | None, store: Store
) -> tuple[CompiledFunction, ir.Model]:
    """The function, and the model that it was made from. Raises `LoadError` or `OSError`.

    `original` is `model` before our rewrites, if it had any. Neither is changed.
    """
    function = _pack(name, model, store)
    try:
        function = packing.optimise(function)
    except LoadError:
        function = dataclasses.replace(function, optimised=None)  # The search meets it again.
    with store.scratch():
        comparison = _comparison(function, model, original)
        fault = _fault(comparison, function)
        is_untried = comparison is not None and comparison.is_empty
        if fault is None and not is_untried:
            return function, model
        guilty: tuple[Rewrite, ...] = ()
        if original is not None and (own := _fault(comparison, function.plain())):
            guilty = _guilty_rewrites(name, original, store, comparison)
            model = _rewritten(original, guilty)
    # The scratch space is gone, and with it the weights of the plain function.
    if guilty:
        function = _pack(name, model, store)
        function = function.noting(f"{_listed(guilty)}, with which it {own}")
    if is_untried:
        return _without_guilty_optimisers(function.without(optimisers.FRAGILE), None), model
    return _without_guilty_optimisers(function, _comparison(function, model, None)), model


def _without_guilty_optimisers(
    function: CompiledFunction, comparison: Comparison | None
) -> CompiledFunction:
    """The rewrites are right by now, so only onnxruntime's optimisers are compared."""
    function = dataclasses.replace(function, optimised=None)
    if fault := _fault(comparison, function):

        def works_without(names: tuple[str, ...]) -> bool:
            return _fault(comparison, function.without(names)) is None

        guilty: tuple[str, ...] = (EVERY_OPTIMISER,)
        if works_without(optimisers.SUSPECTS):
            guilty = culprits(optimisers.SUSPECTS, works_without)
        function = function.without(guilty)
        function = function.noting(f"onnxruntime's {' and '.join(guilty)}, with which it {fault}")
    saved = packing.optimise(function)  # Raises if nothing has helped.
    return function if _fault(comparison, saved) else saved


def _guilty_rewrites(
    name: str, original: ir.Model, store: Store, comparison: Comparison | None
) -> tuple[Rewrite, ...]:
    def works_without(some: tuple[Rewrite, ...]) -> bool:
        with store.scratch():
            function = packing.pack(name, _rewritten(original, some), store, plain=True)
            return _fault(comparison, function) is None

    return culprits(tuple(REWRITES), works_without) if works_without(tuple(REWRITES)) else ()


def _pack(name: str, model: ir.Model, store: Store) -> CompiledFunction:
    function = packing.pack(name, model, store)
    if names := misreading_optimisers(model):
        note = f"onnxruntime's {' and '.join(names)}, which can misread this graph"
        return function.without(names).noting(note)
    return function


def _rewritten(original: ir.Model, without: tuple[Rewrite, ...]) -> ir.Model:
    model = original.clone()
    rewrite(model, [each for each in REWRITES if each not in without])
    return model


def _comparison(
    function: CompiledFunction, model: ir.Model, original: ir.Model | None
) -> Comparison | None:
    """None if only the optimised graph loads: some ops have a kernel only once they are fused."""
    plain_forms: list[Callable[[], CompiledFunction]] = [function.plain]
    if original is not None:
        plain_forms.insert(0, lambda: packing.pack(function.name, original, function.store, True))
    bounded = is_bounded(model)
    # A loop may never end on invented inputs. A larger model needs longer for those that do.
    seconds = _MOST_SECONDS if bounded else min(1 + function.weight_bytes / 5e5, _MOST_SECONDS)
    for form in plain_forms:
        with contextlib.suppress(LoadError):
            open_plain = partial(OrtEngine, form(), host_cpu())
            return Comparison(open_plain, _tolerance(model), bounded, seconds)
    return None


def _fault(comparison: Comparison | None, function: CompiledFunction) -> str | None:
    try:
        engine = OrtEngine(function, host_cpu())
    except LoadError:
        return _FAILS
    return comparison.fault_of(engine) if comparison else None


def _tolerance(model: ir.Model) -> Tolerance:
    quantisers = sum(kind_of(node).endswith("QuantizeLinear") for node in all_nodes(model.graph))
    if quantisers > _MOST_QUANTISERS:  # One value that rounds the other way moves all later ones.
        return Tolerance(None, 1e-3)
    precision = precision_of(model)
    if precision in ("fp16", "bf16") or quantisers:
        return Tolerance(2e-2, 1e-3)
    return Tolerance(1e-9, 1e-14) if precision == "fp64" else Tolerance(1e-3, 1e-6)


def _listed(rewrites: tuple[Rewrite, ...]) -> str:
    return "the rewrite " + " and ".join(each.__name__ for each in rewrites)
