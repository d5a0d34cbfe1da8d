"""Leaves out ops that no output depends on, so that they cannot be a reason to refuse a layer."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from jitserve_engines.program import Block, Variable


def variables_in(items: Iterable[object]) -> Iterator[Variable]:
    for item in items:
        if isinstance(item, Variable):
            yield item
        elif isinstance(item, tuple):
            yield from variables_in(item)


def prune(block: Block, needed: set[Variable]) -> Block:
    """Adds the variables that the remaining ops use to `needed`."""
    needed.update(block.results)
    kept = []
    for op in reversed(block.ops):
        results = list(variables_in(op.results))
        # An op without results is there for its effect, so its lowering must decide.
        if results and needed.isdisjoint(results):
            continue
        needed.update(variables_in([*op.operands, *op.attributes.values()]))
        kept.append(replace(op, blocks=tuple(prune(inner, needed) for inner in op.blocks)))
    return replace(block, ops=tuple(reversed(kept)))
