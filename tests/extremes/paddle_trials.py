"""Trials of Paddle programs: the stored op cases, with extreme inputs, constants and attributes."""

import contextlib
import dataclasses
import functools
import random
import tempfile
from pathlib import Path

from jitserve_engines.compiler.compiling import compile_layer
from jitserve_engines.errors import LoadError
from jitserve_engines.formats import find_layer, read_layer
from jitserve_engines.formats.program import Literal, Variable
from jitserve_engines.loading import load, open_stores
from jitserve_engines.runtime.devices import host_cpu
from tests.extremes.inputs import extreme_calls
from tests.extremes.trial import Trial
from tests.op_cases.store import unpack

_SETTINGS = (0, -1, -(2**63), 2**63 - 1, 2**31)
_CONSTANT_OPS = ("full", "full_int_array")
_LARGEST_CASE = 20_000


def paddle_trials(cases, seed):
    """Each setting of an op is changed in the first case that has it."""
    seen = set()
    for case in cases:
        if not case.calls or sum(array.size for array in case.calls[0][0]) > _LARGEST_CASE:
            continue
        with tempfile.TemporaryDirectory() as folder:
            saved = read_layer(find_layer(unpack(case.files, Path(folder))))
        inputs, program = case.calls[0][0], saved.functions["forward"].program
        calls = functools.partial(extreme_calls, inputs, random.Random(f"{seed} {case.name}"))
        yield Trial(case.name, "inputs", functools.partial(_load_open, case, program), calls)
        own_call = functools.partial(list, [("its own inputs", inputs)])
        for change, changed in _setting_changes(program):
            if change not in seen:
                seen.add(change)
                yield Trial(case.name, change, functools.partial(_load, saved, changed), own_call)


def _load_open(case, program):
    """With every size of its inputs left open, if its ops allow that."""
    inputs = zip(program.input_names, program.body.arguments, strict=True)
    shapes = {name: [-1] * len(each.shape) for name, each in inputs if each.shape}
    with tempfile.TemporaryDirectory() as folder:
        unpack(case.files, Path(folder))
        with contextlib.suppress(LoadError):
            return load(folder, shapes=shapes)
        return load(folder)


def _load(saved, program):
    function = dataclasses.replace(saved.functions["forward"], program=program)
    compiled = compile_layer(dataclasses.replace(saved, functions={"forward": function}))
    return open_stores([compiled.functions[0].store], host_cpu())


def _setting_changes(program):
    """Yield a change in words, and the program with that change."""
    ops = program.body.ops
    readers = {
        operand: f"{op.name} operand {position}"
        for op in ops
        for position, operand in enumerate(op.operands)
        if isinstance(operand, Variable)
    }
    for index, op in enumerate(ops):
        for number in _SETTINGS:
            for setting, changed in _changed_ops(op, number, readers):
                others = (*ops[:index], changed, *ops[index + 1 :])
                body = dataclasses.replace(program.body, ops=others)
                yield f"{setting} = {number}", dataclasses.replace(program, body=body)


def _changed_ops(op, number, readers):
    """A constant's value counts as a setting of the op that reads it."""
    for name, value in op.attributes.items():
        is_constant = op.name in _CONSTANT_OPS and name == "value"
        if is_constant and isinstance(value, float) and value.is_integer():
            value = int(value)
        if (other := _instead_of(value, number)) is not None:
            setting = readers.get(op.results[0], op.name) if is_constant else f"{op.name} {name}"
            yield setting, dataclasses.replace(op, attributes={**op.attributes, name: other})
    for position, operand in enumerate(op.operands):
        value = operand.value if isinstance(operand, Literal) else None
        if (other := _instead_of(value, number)) is not None:
            operands = (*op.operands[:position], Literal(other), *op.operands[position + 1 :])
            yield f"{op.name} operand {position}", dataclasses.replace(op, operands=operands)


def _instead_of(value, number):
    """None unless `value` is an integer or a list of them."""
    if type(value) is int:
        return number
    if isinstance(value, list | tuple) and value and all(type(each) is int for each in value):
        return type(value)([number] * len(value))
    return None
