"""Rules for branches, loops and sequences. Every row must take the same path."""

import itertools
from dataclasses import replace

import numpy as np

from jitserve_engines.compiler.passes.rows.facts import Fact, Label, along, combine
from jitserve_engines.compiler.passes.rows.sizes import ZERO, Mixes, Size, unknown
from jitserve_engines.compiler.passes.rows.step import Step, rule


@rule("If")
def branch(step: Step) -> list[Fact]:
    condition = step[0]
    if not condition.is_shared:
        raise Mixes("takes one branch for all rows")
    branches = [step.attribute("then_branch"), step.attribute("else_branch")]
    if condition.entries is not None and condition.entries.item().number is not None:
        return step.follow(branches[condition.entries.item() == ZERO], [])
    first, second = (step.follow(graph, []) for graph in branches)
    return [_either(a, b, set()) for a, b in zip(first, second, strict=True)]


@rule("Loop")
def loop(step: Step) -> list[Fact]:
    carried = step.operands(2)
    if not all(fact is None or fact.is_shared for fact in map(step.optional, (0, 1))):
        raise Mixes("takes one number of steps for all rows")
    loose: set[Size] = set()
    while True:
        going, *results = step.follow(step.attribute("body"), [Fact(()), Fact(()), *carried])
        if not going.is_shared:
            raise Mixes("takes one number of steps for all rows")
        merged = [_either(a, b, loose) for a, b in zip(carried, results, strict=False)]
        if all(map(_is_same, carried, merged)):
            steps = unknown()
            return [*merged, *(_stacked(fact, steps) for fact in results[len(carried) :])]
        carried = merged


def _stacked(item: Fact, steps: Size) -> Fact:
    """Its sizes may stem from the loop's own unknowns, which mean something else afterwards."""
    sizes = [size if size.number is not None else unknown() for size in item.shape]
    changed: dict[int, Size | None] = {n: size for n, size in enumerate(sizes) if n != item.axis}
    if item.axis is not None and len(item.shape[item.axis].unknowns) > 1:
        raise Mixes("stacks rows whose size may change from step to step")
    return combine([(along(item, changed), range(item.rank))], [steps, *range(item.rank)])


def _either(a: Fact, b: Fact, loose: set[Size]) -> Fact:
    """What holds for a value that is `a` or `b`. The sizes in `loose` already stand for any."""
    if a.is_empty_sequence or b.is_empty_sequence:
        return b if a.is_empty_sequence else a
    if a.entries is not None and b.entries is not None and np.array_equal(a.entries, b.entries):
        return replace(a, constant=None, is_zero=False)
    a.check_is_data()
    b.check_is_data()
    same_rank = None not in (a.known_shape, b.known_shape) and a.rank == b.rank
    if a.is_shared and b.is_shared and not same_rank:
        return Fact(None, is_sequence=a.is_sequence)
    if not same_rank or (a.axis, a.outer) != (b.axis, b.outer):
        raise Mixes("lays out the rows differently from path to path")
    shape = []
    for first, second in zip(a.shape, b.shape, strict=True):
        if first != second and first.counts_rows:
            raise Mixes("lays out the rows differently from path to path")
        if first != second and first not in loose:
            loose.add(first := unknown())
        shape.append(first)
    return Fact(tuple(shape), a.axis, a.outer, is_sequence=a.is_sequence)


def _is_same(a: Fact, b: Fact) -> bool:
    def summary(fact: Fact) -> tuple[object, ...]:
        knows = (fact.entries is None, fact.constant is None, fact.is_zero, fact.is_empty_sequence)
        return fact.known_shape, fact.axis, *knows

    return summary(a) == summary(b)


def _as_item(fact: Fact) -> Fact:
    """Items are read in any order, so a size that is not one number is forgotten on reading."""
    fact.check_is_data()
    return Fact(fact.known_shape, fact.axis, fact.outer, is_sequence=True)


@rule("SequenceEmpty")
def sequence_empty(step: Step) -> Fact:
    return Fact(None, is_sequence=True, is_empty_sequence=True)


@rule("SequenceConstruct")
def sequence_construct(step: Step) -> Fact:
    items = map(_as_item, step.operands())
    return list(itertools.accumulate(items, lambda a, b: _either(a, b, set())))[-1]


@rule("SequenceInsert")
def sequence_insert(step: Step) -> Fact:
    return _either(step[0], _as_item(step[1]), set())


@rule("SequenceErase")
def sequence_erase(step: Step) -> Fact:
    return step[0]


@rule("SequenceLength")
def sequence_length(step: Step) -> Fact:
    step.optional(0)
    return Fact.of_entries(unknown())


@rule("SequenceAt")
def sequence_at(step: Step) -> Fact:
    items = step[0]
    if items.is_empty_sequence:
        raise Mixes("reads an empty sequence")
    if items.known_shape is None:
        return Fact(None)
    return along(_stacked(items, ZERO), {0: None})


@rule("ConcatFromSequence")
def concat_from_sequence(step: Step) -> Fact:
    item, axis = sequence_at(step), step.attribute("axis")
    if not step.attribute("new_axis"):
        return along(item, {axis: unknown()})
    result: list[Label] = list(range(item.rank))
    result.insert(axis % (item.rank + 1), unknown())
    return combine([(item, range(item.rank))], result)
