"""Describes a saved layer without serving it, even if some of its functions cannot load."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from jitserve_engines import formats
from jitserve_engines.compiler import compiling
from jitserve_engines.compiler.overriding import compile_overriding
from jitserve_engines.compiler.packing import tensor_specs
from jitserve_engines.compiler.passes.rewrite import rewrite
from jitserve_engines.errors import LoadError, UnsupportedError
from jitserve_engines.formats.declarations import Declarations
from jitserve_engines.formats.program import Variable
from jitserve_engines.formats.versions import find_files
from jitserve_engines.tensors.signature import Attribute, TensorSpec, Traits


@dataclass(frozen=True)
class FunctionReport:
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    traits: Traits
    unsupported: tuple[str, ...] = ()
    """Every reason why the function cannot load; empty if it can."""


@dataclass(frozen=True)
class LayerReport:
    files: formats.LayerFiles
    functions: tuple[FunctionReport, ...]
    attributes: tuple[Attribute, ...]
    parameter_bytes: int

    @property
    def loadable(self) -> bool:
        return not any(function.unsupported for function in self.functions)


def inspect_layer(
    path: str | os.PathLike[str],
    prefix: str | None = None,
    exclude: Collection[str] = (),
    declared: Declarations | None = None,
) -> LayerReport:
    """Raises `LoadError` only if the files themselves cannot be read."""
    files = find_files(path, prefix, declared)
    saved = formats.read_layer(files, tuple(exclude))
    overridable = compile_overriding(saved, files.declared.shapes)
    optional = {name: each.optional for name, each in overridable.items()}
    functions = tuple(_inspect_function(saved, n, optional.get(n, ())) for n in saved.functions)
    return LayerReport(files, functions, tuple(saved.attributes), saved.parameter_bytes)


def _inspect_function(
    saved: formats.SavedLayer, name: str, optional: tuple[TensorSpec, ...]
) -> FunctionReport:
    try:
        model = compiling.lower_function(saved, name)
        rewrite(model)
        compiled = compiling.compile_models({name: model}).functions[0]
    except UnsupportedError as error:
        problems = tuple(error.problems[name])
    except LoadError as error:
        problems = (str(error),)
    else:
        return FunctionReport(name, compiled.inputs + optional, compiled.outputs, compiled.traits)
    return FunctionReport(name, *_declared(saved, name), Traits("it cannot load"), problems)


def _declared(
    saved: formats.SavedLayer, name: str
) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    """The inputs and outputs as far as the files declare them."""
    function = saved.functions[name]
    if isinstance(function, formats.OnnxFunction):
        try:
            return tensor_specs(name, function.model.graph)
        except UnsupportedError:
            return (), ()
    program = function.program
    return (
        _specs(program.input_names, program.body.arguments),
        _specs(program.output_names, program.body.results),
    )


def _specs(names: tuple[str, ...], variables: tuple[Variable, ...]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name, variable.dtype, variable.shape)
        for name, variable in zip(names, variables, strict=True)
        if variable.dtype is not None
    )
