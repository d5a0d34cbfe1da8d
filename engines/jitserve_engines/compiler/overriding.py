"""Compiles the graphs for calls that give an optional input. `optional_inputs.py` runs them."""

import logging
from collections.abc import Mapping

from jitserve_engines import formats
from jitserve_engines.backends.optional_inputs import Overridable, by_function
from jitserve_engines.compiler import compiling
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.declarations import InputShapes
from jitserve_engines.formats.onnx_defaults import defaults_of, optional_inputs, with_inputs_last

log = logging.getLogger(__name__)


def compile_overriding(
    saved: formats.SavedLayer, shapes: Mapping[str, InputShapes], key: str | None = None
) -> dict[str, Overridable]:
    """For each function that has optional inputs. `saved` is left as it was.

    They get a store of their own, so that the usual graphs may still fold their weights.
    """
    functions = {}
    for name, function in saved.functions.items():
        if not isinstance(function, formats.OnnxFunction):
            continue
        if optional := optional_inputs(function.model, shapes.get(name, ())):
            with compiling.reporting_malformed(name):
                functions[name] = formats.OnnxFunction(with_inputs_last(function.model, optional))
                functions[f"{name}.defaults"] = formats.OnnxFunction(defaults_of(optional))
    if not functions:
        return {}
    try:
        return by_function(compiling.compile_layer(formats.SavedLayer(functions, (), 0), key))
    except LoadError as error:
        log.warning("the inputs that have a default cannot be given: %s", error)
        return {}
