"""The lowering loop. It knows no op, and goes on after a problem so as to report them all."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.lowering.operands import Complex, Value, coerce
from jitserve_engines.compiler.lowering.ops import all_rules
from jitserve_engines.compiler.lowering.ops.tensor_arrays import stacked
from jitserve_engines.compiler.lowering.registry import Refusal, Rule
from jitserve_engines.errors import GraphError, UnsupportedError
from jitserve_engines.formats.program import Block, Op, Program, Variable, variables_in
from jitserve_engines.graph import GraphBuilder, Tensor, TensorArray
from jitserve_engines.graph.inference import ResultType
from jitserve_engines.tensors.signature import DYNAMIC, Array


def lower(name: str, program: Program, weights: Mapping[str, Array]) -> ir.Model:
    """Raises `UnsupportedError` with every problem of the function. Shares `weights`."""
    lowerer = _attempt(name, program, weights, free_rank=True)
    if lowerer.problems and lowerer.freed_a_rank:
        lowerer = _attempt(name, program, weights, free_rank=False)
    if lowerer.problems:
        raise UnsupportedError({name: list(lowerer.problems)}, of_layer=True)
    return lowerer.g.model()


def _attempt(
    name: str, program: Program, weights: Mapping[str, Array], free_rank: bool
) -> "_Lowerer":
    lowerer = _Lowerer(GraphBuilder(name), free_rank)
    for saved_name, variable in program.parameters.items():
        lowerer.add_parameter(variable, weights[saved_name])
    inputs = map(lowerer.add_input, program.input_names, program.body.arguments)
    results = lowerer.lower_block(program.body, *inputs)
    for saved_name, value in zip(program.output_names, results, strict=True):
        lowerer.add_output(saved_name, value)
    return lowerer


class _Lowerer:
    def __init__(self, g: GraphBuilder, free_rank: bool) -> None:
        self.g = g
        self.free_rank = free_rank
        self.freed_a_rank = False
        self.problems: dict[str, None] = {}  # An ordered set.
        self._values: dict[Variable, Value] = {}
        self._not_computed: dict[Variable, str] = {}
        self._entered: set[int] = set()  # Blocks by id, since their op's lowering last began.

    def add_parameter(self, variable: Variable, array: Array) -> None:
        if array.dtype.kind == "c":
            parts = self.g.constant(array.real), self.g.constant(array.imag)
            self._values[variable] = Complex(*parts)
        else:
            self._values[variable] = self.g.constant(array)

    def add_input(self, name: str, variable: Variable) -> Value:
        if variable.dtype is None or variable.dtype.kind == "c" or variable.is_array:
            self.problems[f"input '{name}' is not a tensor of real numbers"] = None
            return self._stand_in(variable)
        return self.g.input(name, variable.dtype, variable.shape)

    def add_output(self, name: str, value: Value) -> None:
        if isinstance(value, TensorArray):
            self.g.output(name, stacked(self.g, value, name))
        elif isinstance(value, Tensor):
            self.g.output(name, value)
        else:
            self.problems[f"output '{name}' is complex; return paddle.as_real of it"] = None

    def lower_block(self, block: Block, *arguments: Value) -> list[Value]:
        self._entered.add(id(block))
        before = dict(self.problems)
        self._values.update(zip(block.arguments, arguments, strict=True))
        for op in block.ops:
            self._lower_op(op)
        results = [self._resolve(variable) for variable in block.results]
        if self.g.in_trial:  # Its types are provisional, and the block will be lowered again.
            self.problems = before
        return results

    def _lower_op(self, op: Op) -> None:
        self._entered.difference_update(map(id, op.blocks))
        label = f"op '{op.saved_as or op.name}'"
        rule = all_rules().get(op.name)
        if op.problem or rule is None:
            return self._give_up(op, op.problem or f"{label} has no lowering")
        if unknown := sorted(op.attributes.keys() - rule.attributes.keys() - rule.ignore):
            self.problems[f"{label}: unknown attributes {', '.join(unknown)}"] = None
        outer, self.g.origin = self.g.origin, op.saved_as or op.name
        try:
            self._bind(op, label, self._call(rule, op))
        except Refusal as refusal:
            self._give_up(op, f"{label}: {refusal}")
        except Exception as error:
            # A damaged file can break a lowering in any way. So can the stand-ins for an earlier
            # problem's results, and then this is no problem of its own.
            reason = error if isinstance(error, GraphError) else f"invalid operands ({error!r})"
            operands = variables_in(op.operands)
            follows = self.problems and any(each in self._not_computed for each in operands)
            self._give_up(op, None if follows else f"{label}: {reason}")
        self.g.origin = outer
        return None

    def _call(self, rule: Rule, op: Op) -> Any:
        if any(operand is not None for operand in op.operands[len(rule.operands) :]):
            raise Refusal(f"it has {len(op.operands)} operands, not {len(rule.operands)}")
        operands = []
        for position, parameter in enumerate(rule.operands):
            operand = self._resolve(op.operands[position]) if position < len(op.operands) else None
            if operand is None and parameter.default is not parameter.empty:
                operands.append(parameter.default)
            else:
                operands.append(coerce(self.g, parameter.name, operand, parameter.annotation))
        blocks = [functools.partial(self.lower_block, block) for block in op.blocks]
        attributes = {name: self._resolve(value) for name, value in op.attributes.items()}
        offered = {**attributes, "blocks": blocks, "declared": op.results}
        offered["free_rank"] = self.free_rank
        wanted = {p.name: offered[name] for name, p in rule.attributes.items() if name in offered}
        return rule.function(self.g, *operands, **wanted)

    def _resolve(self, operand: Any) -> Any:
        if isinstance(operand, tuple):
            return [self._resolve(item) for item in operand]
        if not isinstance(operand, Variable):
            return operand
        if operand not in self._values:
            unset = f"variable '{operand.name}' is used before it is set"
            self.problems[self._not_computed.setdefault(operand, unset)] = None
            return self._stand_in(operand)
        return self._values[operand]

    def _bind(self, op: Op, label: str, returned: Any) -> None:
        values = returned if isinstance(returned, tuple) else (returned,)
        follows = any(each in self._not_computed for each in variables_in(op.operands))
        # A rank that depends on the path taken is declared as that of one path.
        operands = [self._values.get(each) for each in variables_in(op.operands)]
        varies = op.blocks or any(type(x) is Tensor and x.known_shape is None for x in operands)
        if "free_rank" in all_rules()[op.name].attributes and self.free_rank:
            varies = True
            self.freed_a_rank |= getattr(values[0], "known_shape", None) is None
        for position, declared in enumerate(op.results):
            variables = list(variables_in([declared]))
            value = values[position] if position < len(values) else None
            if value is None:
                reason = f"{label}: its result number {position + 1} is not supported"
                self._not_computed.update(dict.fromkeys(variables, reason))
            elif variables:
                items = value if isinstance(value, list) else [value]
                for variable, item in zip(variables, items, strict=True):
                    self._values[variable] = item if varies else _with_declared_rank(item, variable)
                    if follows:
                        self._not_computed[variable] = ""

    def _give_up(self, op: Op, problem: str | None) -> None:
        if problem is not None:
            self.problems[problem] = None
        for block in (block for block in op.blocks if id(block) not in self._entered):
            self._not_computed.update(dict.fromkeys(block.arguments, ""))
            self.lower_block(block, *map(self._stand_in, block.arguments))
        for variable in variables_in(op.results):
            self._values[variable] = self._stand_in(variable)
            self._not_computed[variable] = ""

    def _stand_in(self, variable: Variable) -> Value:
        dtype = np.dtype("float32") if variable.dtype is None else variable.dtype
        kind = ResultType(np.empty(0, dtype).real.dtype, variable.shape, variable.is_array)
        tensor = self.g.placeholder(kind)
        return Complex(tensor, tensor) if dtype.kind == "c" else tensor


def _with_declared_rank(value: Value, variable: Variable) -> Value:
    """Paddle's declared sizes are sometimes wrong for dynamic inputs, so take only the rank."""
    if type(value) is Tensor and value.known_shape is None and variable.shape is not None:
        value.set_shape([DYNAMIC] * len(variable.shape))
    return value
