"""Drops what no output depends on, including results of branches and values carried by loops.

Paddle threads every Python local through its control flow, and fills the ones that are not set
yet with dummies of any type. Those could not be given one type in a graph.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from jitserve_engines.formats.program import Block, Op, variables_in

_Item = TypeVar("_Item")


def prune(body: Block) -> Block:
    needs = _Needs()
    needs.add_block(body)
    return _kept(body, needs.reached_from(body.results))


class _Needs:
    """A graph of what each variable and op needs. Ops are not hashable, so all go by `id`."""

    def __init__(self) -> None:
        self._edges: dict[int, list[object]] = {}

    def add_block(self, block: Block) -> None:
        for op in block.ops:
            self._add_op(op)
            for inner in op.blocks:
                self.add_block(inner)

    def _add_op(self, op: Op) -> None:
        for result in variables_in(op.results):
            self._link(result, op)
        if op.name == "if":
            self._link(op, op.operands[0])
            for chosen, *sources in zip(op.results, *(b.results for b in op.blocks), strict=True):
                self._link(chosen, *sources)
        elif op.name == "while":
            (body,) = op.blocks
            self._link(op, op.operands[0], body.results[0])
            firsts = variables_in(op.operands[1:])
            carried = zip(op.results, body.arguments, firsts, body.results[1:], strict=True)
            for last, argument, first, following in carried:
                self._link(last, argument)
                self._link(argument, first, following)
        else:
            self._link(op, *variables_in([*op.operands, *op.attributes.values()]))

    def _link(self, user: object, *needed: object) -> None:
        self._edges.setdefault(id(user), []).extend(needed)

    def reached_from(self, outputs: Iterable[object]) -> set[int]:
        reached: set[int] = set()
        waiting = list(outputs)
        while waiting:
            key = id(waiting.pop())
            if key not in reached:
                reached.add(key)
                waiting += self._edges.get(key, ())
        return reached


def _kept(block: Block, live: set[int]) -> Block:
    return replace(block, ops=tuple(_narrowed(op, live) for op in block.ops if id(op) in live))


def _narrowed(op: Op, live: set[int]) -> Op:
    blocks = [_kept(block, live) for block in op.blocks]
    if op.name == "if":
        keep = [id(result) in live for result in op.results]
        branches = tuple(replace(block, results=_pick(block.results, keep)) for block in blocks)
        return replace(op, results=_pick(op.results, keep), blocks=branches)
    if op.name == "while":
        (body,) = blocks
        keep = [id(argument) in live for argument in body.arguments]
        body = Block(_pick(body.arguments, keep), body.ops, _pick(body.results, [True, *keep]))
        operands = (op.operands[0], _pick(list(variables_in(op.operands[1:])), keep))
        return replace(op, operands=operands, results=_pick(op.results, keep), blocks=(body,))
    return op


def _pick(items: Sequence[_Item], keep: Sequence[bool]) -> tuple[_Item, ...]:
    return tuple(item for item, kept in zip(items, keep, strict=True) if kept)
