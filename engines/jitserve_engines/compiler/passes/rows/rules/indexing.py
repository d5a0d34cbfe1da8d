"""Rules for ops that pick elements or put them in place."""

from dataclasses import replace

from jitserve_engines.compiler.passes.rows.facts import Fact, Label, Labelled, along, combine
from jitserve_engines.compiler.passes.rows.rules.shape_arithmetic import sliced
from jitserve_engines.compiler.passes.rows.sizes import ONE, ZERO, Mixes, Size, derived, unknown
from jitserve_engines.compiler.passes.rows.step import Step, rule

_ENDLESS = 2**31 - 1


@rule("Slice")
def slice_(step: Step) -> Fact:
    x, starts, ends = step[0], step.sizes(1, "starts") or [], step.sizes(2, "ends") or []
    axes = step.numbers(3, "axes") or range(len(starts))
    strides = step.sizes(4) or [ONE] * len(starts)
    changed: dict[int, Size | None] = {}
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        size = x.shape[axis]
        if (start, stride) == (ZERO, ONE) and (end == size or end.least >= _ENDLESS):
            continue
        if x.position(axis) == x.axis:
            raise Mixes("picks rows by their position")
        changed[axis] = _slice_length(size, start, end, stride)
    return along(x, changed)


def _slice_length(size: Size, start: Size, end: Size, stride: Size) -> Size:
    if all(part.number is not None for part in (size, start, end, stride)):
        return Size(len(sliced(size.factor, start.factor, end.factor, stride.factor)))
    if (start, end, stride) == (ZERO, ONE, ONE) and size.least >= 1:
        return ONE
    has_first = start == ZERO and min(size.least, end.least, stride.least) >= 1
    return derived("slice", size, start, end, stride, least=int(has_first))


@rule("Gather")
def gather(step: Step) -> Fact:
    x, indices = step[0], step[1]
    axis = x.position(step.attribute("axis", 0))
    if axis == x.axis:
        raise Mixes("picks rows by their position")
    picked = [("index", n) for n in range(indices.rank)]
    result = [*range(axis), *picked, *range(axis + 1, x.rank)]
    return combine([(x, range(x.rank)), (indices, picked)], result)


def _but(rank: int, axis: int, label: Label) -> list[Label]:
    return [label if n == axis else n for n in range(rank)]


@rule("GatherElements")
def gather_elements(step: Step) -> Fact:
    x, indices = step[0], step[1]
    source = _but(x.rank, x.position(step.attribute("axis", 0)), "picked")
    axes = range(indices.rank)
    result = combine([(x, source), (indices, axes)], axes, broadcasts=False)
    return replace(result, known_shape=indices.shape)


@rule("ScatterElements", "Scatter")
def scatter_elements(step: Step) -> Fact:
    x, axes = step[0], range(step[0].rank)
    axis = x.position(step.attribute("axis", 0))
    if axis == x.axis:
        raise Mixes("writes to rows by their position")
    written = _but(x.rank, axis, "written")
    result = combine([(x, axes), (step[1], written), (step[2], written)], axes, broadcasts=False)
    return replace(result, known_shape=x.shape)


def _index_depth(indices: Fact) -> int:
    if (depth := indices.shape[-1].number) is None:
        raise Mixes("indexes an unknown number of axes")
    return depth


@rule("GatherND")
def gather_nd(step: Step) -> Fact:
    x, indices, paired = step[0], step[1], step.attribute("batch_dims", 0)
    end = paired + _index_depth(indices)
    if x.axis in range(paired, end):
        raise Mixes("picks rows by their position")
    if indices.axis in range(paired) and x.axis != indices.axis:
        raise Mixes("matches the rows with an axis that does not grow with them")
    picked = [*range(paired), *(("index", n) for n in range(paired, indices.rank - 1))]
    operands: list[Labelled] = [(x, range(x.rank)), (indices, [*picked, "depth"])]
    result = combine(operands, [*picked, *range(end, x.rank)], broadcasts=False)
    shape = (*indices.shape[:-1], *x.shape[end:])
    return replace(result, known_shape=shape)


@rule("ScatterND")
def scatter_nd(step: Step) -> Fact:
    x, indices, updates = step[0], step[1], step[2]
    depth = _index_depth(indices)
    if x.axis in range(depth):
        raise Mixes("writes to rows by their position")
    places = [("index", n) for n in range(indices.rank)]
    axes = list(range(x.rank))
    written = (updates, [*places[:-1], *axes[depth:]])
    result = combine([(x, axes), (indices, places), written], axes, broadcasts=False)
    return replace(result, known_shape=x.shape)


@rule("TopK")
def top_k(step: Step) -> list[Fact]:
    (count,) = step.sizes(1, "k") or []
    count = count if count.least >= 0 else derived("size", count, least=0)
    return [along(step[0], {step.attribute("axis", -1): count})] * 2


@rule("OneHot")
def one_hot(step: Step) -> Fact:
    indices, depth = step[0], step.peek()[1].entries
    size = depth.item() if depth is not None and depth.item().least >= 0 else unknown()
    result: list[Label] = list(range(indices.rank))
    result.insert(step.attribute("axis", -1) % (indices.rank + 1), size)
    return combine([(indices, range(indices.rank))], result)


@rule("ReverseSequence")
def reverse_sequence(step: Step) -> Fact:
    x, time = step[0], step.attribute("time_axis", 0)
    if x.axis == time:
        raise Mixes("works across rows")
    lengths = (step[1], [step.attribute("batch_axis", 1)])
    return combine([(x, range(x.rank)), lengths], range(x.rank), broadcasts=False)
