"""Resolves a legacy program's names to declarations, and its block numbers to blocks."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jitserve_engines.formats.legacy.decoding import (
    TENSOR,
    VariableName,
    attributes_of,
    declared,
    slots_of,
)
from jitserve_engines.formats.program import Variable, variables_in
from jitserve_engines.formats.schema import text
from jitserve_engines.formats.scope import check_depth

BRANCHES = ("conditional_block", "conditional_block_infer")

# Outputs through which training updates an op's own input. Inference leaves that as it is.
_STATE_SLOTS = (
    *("MeanOut", "VarianceOut", "DropoutState", "SeedOut"),
    *("OutScale", "OutState", "OutAccum", "StateOut"),
)


@dataclass(frozen=True)
class SavedBlock:
    ops: tuple["SavedOp", ...] = ()
    outer_writes: tuple[Variable, ...] = ()
    """The variables of the surrounding blocks that the ops assign."""
    visible: Mapping[str, Variable] | None = None


@dataclass(frozen=True)
class SavedOp:
    """An op of the file. Its variables are the declarations, each of which may be reassigned."""

    name: str
    inputs: dict[str, tuple[Variable, ...]]
    outputs: dict[str, tuple[Variable, ...]]
    attributes: dict[str, Any]
    body: SavedBlock


class Parser:
    def __init__(self, blocks: Any) -> None:
        self._unread = dict(enumerate(blocks))
        self._undeclared: dict[str, Variable] = {}
        self.parameters: dict[str, Variable] = {}
        for var in (var for block in blocks for var in block.vars):
            if var.persistable and var.type.kind == TENSOR:
                self.parameters.setdefault(text(var.name), declared(var))

    def parse(self) -> SavedBlock:
        return self._block(0, ChainMap(self.parameters))

    def _block(self, index: int, outer: ChainMap[str, Variable]) -> SavedBlock:
        check_depth(len(outer.maps) - 1)
        if index not in self._unread:
            raise ValueError(f"block {index} is missing or is used twice")
        block = self._unread.pop(index)
        own = {v.name: v for v in map(declared, block.vars) if v.name not in self.parameters}
        visible = outer.new_child(own)
        ops = tuple(self._op(op, visible) for op in block.ops)
        written = (
            v for op in ops for v in variables_in([*op.outputs.values(), op.body.outer_writes])
        )
        outer_writes = dict.fromkeys(v for v in written if v.name not in own)
        return SavedBlock(ops, tuple(outer_writes), visible)

    def _op(self, op: Any, visible: ChainMap[str, Variable]) -> SavedOp:
        def resolve(name: str) -> Variable:
            return visible.get(name) or self._undeclared.setdefault(name, Variable(name))

        name, attributes = text(op.name), attributes_of(op)
        inputs = {slot: tuple(map(resolve, names)) for slot, names in slots_of(op.inputs).items()}
        outputs = {slot: tuple(map(resolve, names)) for slot, names in slots_of(op.outputs).items()}
        for slot in _STATE_SLOTS:
            if slot in outputs and outputs[slot][0] in variables_in(inputs.values()):
                del outputs[slot]
        for key, value in attributes.items():
            if isinstance(value, VariableName):
                attributes[key] = resolve(str(value))
            elif value and isinstance(value, list) and isinstance(value[0], VariableName):
                attributes[key] = tuple(resolve(str(item)) for item in value)
        body = SavedBlock()
        if name in (*BRANCHES, "while", "pylayer"):
            index = attributes["blocks"][0] if name == "pylayer" else attributes["sub_block"]
            # `Out` is no reliable list of what the block assigns.
            body, outputs = self._block(index, visible), {}
        elif name == "recurrent":
            body = self._block(attributes["sub_block"], visible)
        return SavedOp(name, inputs, outputs, attributes, body)
