"""The values inside a saved function, which a load can turn into further outputs."""

import dataclasses
import difflib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.errors import NotFoundError
from jitserve_engines.formats import OnnxFunction, PaddleFunction, SavedLayer
from jitserve_engines.formats.program import Program, Variable, variables_in
from jitserve_engines.graph.reading import shape_of
from jitserve_engines.tensors.signature import DYNAMIC, TensorSpec


class Intermediate(NamedTuple):
    spec: TensorSpec
    """As the file declares it."""
    op: str
    """The op that makes it."""


def intermediates(function: PaddleFunction | OnnxFunction) -> list[Intermediate]:
    """In the order of computing. Those within a branch or loop are not among them."""
    if isinstance(function, OnnxFunction):
        return _of_model(function.model)
    return [
        Intermediate(TensorSpec(variable.name, variable.dtype, variable.shape), op)
        for variable, op in _variables(function.program).items()
        if variable.dtype is not None
    ]


def with_fetched(saved: SavedLayer, fetch: Mapping[str, Sequence[str]]) -> SavedLayer:
    """`saved`, with the named values after each function's outputs. Raises `NotFoundError`."""
    functions = dict(saved.functions)
    for name, wanted in fetch.items():
        if name not in functions:
            raise NotFoundError(
                f"cannot fetch from function '{name}'. The layer has: {', '.join(functions)}."
            )
        function = functions[name]
        known = {each.spec.name: each.spec for each in intermediates(function)}
        fresh = [value for value in dict.fromkeys(wanted) if value not in _output_names(function)]
        if missing := [value for value in fresh if value not in known]:
            near = ", ".join(difflib.get_close_matches(str(missing[0]), known, cutoff=0)) or "none"
            raise NotFoundError(
                f"function '{name}' has no value '{missing[0]}' to fetch. The nearest names are: "
                f"{near}. jitserve.summarize(path).values lists them all."
            )
        if isinstance(function, OnnxFunction):
            functions[name] = OnnxFunction(_model_with(function.model, [known[v] for v in fresh]))
        else:
            program = _program_with(function.program, fresh)
            functions[name] = dataclasses.replace(function, program=program)
    return dataclasses.replace(saved, functions=functions)


def _output_names(function: PaddleFunction | OnnxFunction) -> Sequence[str | None]:
    if isinstance(function, OnnxFunction):
        return [value.name for value in function.model.graph.outputs]
    return function.program.output_names


def _variables(program: Program) -> dict[Variable, str]:
    """Results that nothing reads are left out: they are Paddle's notes for training."""
    ops = program.body.ops
    read = {*program.body.results}
    for op in ops:
        read.update(variables_in([*op.operands, *op.attributes.values()]))
    return {
        variable: op.saved_as or op.name
        for op in ops
        for position, variable in enumerate(variables_in(op.results))
        if (position == 0 or variable in read) and op.name != "undefined"
        if not variable.is_array and variable.dtype is not None and variable.dtype.kind != "c"
    }


def _program_with(program: Program, names: Sequence[str]) -> Program:
    by_name = {variable.name: variable for variable in _variables(program)}
    results = (*program.body.results, *(by_name[name] for name in names))
    body = dataclasses.replace(program.body, results=results)
    return dataclasses.replace(program, body=body, output_names=(*program.output_names, *names))


def _of_model(model: ir.Model) -> list[Intermediate]:
    typed = common.ShapeInferencePass(strict_mode=False)(model.clone()).model
    return [
        Intermediate(TensorSpec(value.name, np.dtype(value.dtype.numpy()), shape_of(value)), op)
        for op, results in ((node.op_type, node.outputs) for node in typed.graph)
        for value in results
        if value.name and value.dtype and isinstance(value.type, ir.TensorType) and op != "Constant"
    ]


def _model_with(model: ir.Model, specs: Sequence[TensorSpec]) -> ir.Model:
    model = model.clone()
    by_name = {value.name: value for node in model.graph for value in node.outputs}
    for spec in specs:
        value = by_name[spec.name]
        value.type = ir.TensorType(ir.DataType.from_numpy(spec.dtype))
        if spec.shape is not None:
            value.shape = ir.Shape([None if size == DYNAMIC else size for size in spec.shape])
        model.graph.outputs.append(value)
    return model
