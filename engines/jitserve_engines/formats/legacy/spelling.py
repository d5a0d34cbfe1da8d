"""Turns a legacy op, with its named slots, into the op of the program form.

The tables in `spellings/` give each legacy op a rule such as

    "reshape2": "reshape(X, Shape|*ShapeTensor|shape) -> Out"
    "reduce_max": "max(X, dim, keepdim=keep_dim, _=in_dtype) -> Out"

- An operand is the first of its `|` alternatives that is there: a filled slot, or else an
  attribute. `*` marks a slot that is a list, and `_` an operand or result that legacy ops lack.
- `new=old` renames an attribute, and `_=old` drops a harmless attribute or slot.
- Other attributes keep their names. So does a filled slot that the rule does not mention, and
  the lowering then refuses it as an unknown attribute.

An op without a rule keeps its name, with `X` and `Y` as operands and `Out` as its result. Where a
rule cannot say enough, the table holds a function, which usually starts by calling `apply_rule`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from jitserve_engines.formats.dtypes import DTYPE_CODES
from jitserve_engines.formats.program import Literal, Op, Operand, Result, Variable


@dataclass(frozen=True)
class LegacyOp:
    """An op as the file has it, but with variables that are assigned once, and no empty slots."""

    name: str
    inputs: Mapping[str, tuple[Variable, ...]]
    outputs: Mapping[str, tuple[Variable, ...]]
    attributes: Mapping[str, Any]


Spelling: TypeAlias = str | Callable[[LegacyOp], Sequence[Op]]

_RULE = re.compile(r"(\w+)\((.*)\) -> (.+)")
_DTYPE_ATTRIBUTES = ("dtype", "in_dtype", "out_dtype")


def respell(op: LegacyOp, spelling: Spelling | None) -> Sequence[Op]:
    if callable(spelling):
        return spelling(op)
    operands = ", ".join(slot for slot in ("X", "Y") if slot in op.inputs)
    return [apply_rule(op, spelling or f"{op.name}({operands}) -> Out")]


def apply_rule(op: LegacyOp, rule: str) -> Op:
    parts = _RULE.fullmatch(rule)
    if parts is None:  # Only a damaged file has such a name; the lowering refuses it.
        return Op(op.name, (), ())
    slots = dict(op.inputs)
    attributes = {key: _decode_dtype(key, value) for key, value in op.attributes.items()}
    operands: list[Operand] = []
    renamed: dict[str, Any] = {}
    for argument in filter(None, parts[2].split(", ")):
        new, renames, old = argument.partition("=")
        if not renames:
            operands.append(_take_operand(argument, slots, attributes))
        elif new == "_":
            slots.pop(old, None)
            attributes.pop(old, None)
        elif old in attributes:
            renamed[new] = attributes.pop(old)
    results = tuple(_slot(slot, op.outputs) for slot in parts[3].split(", "))
    attributes = {**slots, **attributes, **renamed}
    return Op(parts[1], tuple(operands), results, attributes, saved_as=op.name)


def never_0d(rule: str, **defaults: object) -> Callable[[LegacyOp], list[Op]]:
    """Before Paddle 2.5, a result without axes had the shape [1]. The declared shape tells.

    `defaults` are attributes that the file may lack.
    """

    def spell(op: LegacyOp) -> list[Op]:
        new = apply_rule(replace(op, attributes={**defaults, **op.attributes}), rule)
        reshapes: list[Op] = []

        def before_reshape(result: Any) -> Any:
            if isinstance(result, tuple):
                return tuple(map(before_reshape, result))
            if result is None or result.shape != (1,):
                return result
            inner = replace(result)
            reshapes.append(Op("reshape", (inner, Literal([-1])), (result,), saved_as=op.name))
            return inner

        return [replace(new, results=before_reshape(new.results)), *reshapes]

    return spell


def _decode_dtype(key: str, value: Any) -> Any:
    if key not in _DTYPE_ATTRIBUTES or not isinstance(value, int):
        return value
    return None if value == -1 else DTYPE_CODES.get(value, value)


def _slot(name: str, slots: Mapping[str, tuple[Variable, ...]]) -> Result:
    variables = slots.get(name.removeprefix("*"))
    if not variables:
        return None
    return variables if name.startswith("*") or len(variables) > 1 else variables[0]


def _take_operand(
    alternatives: str, slots: dict[str, tuple[Variable, ...]], attributes: dict[str, Any]
) -> Operand:
    """Pick the first alternative that is present, and remove them all."""
    present: list[Operand] = []
    for name in alternatives.split("|"):
        if (variables := _slot(name, slots)) is not None:
            present.append(variables)
            del slots[name.removeprefix("*")]
        elif name in attributes:
            value = attributes.pop(name)
            present.append(value if isinstance(value, Variable | tuple) else Literal(value))
    return present[0] if present else None
