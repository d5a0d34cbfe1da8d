"""Rules for ops that measure tensors, make them, or rearrange them whole."""

from collections.abc import Sequence

from jitserve_engines.compiler.passes.rows.facts import (
    Fact,
    Label,
    along,
    as_entries,
    combine,
    elementwise,
    per_row,
)
from jitserve_engines.compiler.passes.rows.sizes import (
    ONE,
    ZERO,
    Mixes,
    Size,
    derived,
    product,
    unknown,
)
from jitserve_engines.compiler.passes.rows.step import Step, rule

_INFERRED = Size(-1)


@rule("Shape")
def shape(step: Step) -> Fact:
    sizes = step[0].shape[step.attribute("start", 0) : step.attribute("end")]
    return Fact.of_entries(as_entries(sizes, [len(sizes)]))


@rule("Size")
def size(step: Step) -> Fact:
    return Fact.of_entries(product(step[0].shape))


def _as_size(entry: Size) -> Size:
    """An entry that the op refuses if it is negative."""
    return entry if entry.least >= 0 else derived("size", entry, least=0)


@rule("ConstantOfShape")
def constant_of_shape(step: Step) -> Fact:
    filled = Fact.filled([_as_size(entry) for entry in step.sizes(0) or []])
    value, small = step.attribute("value"), filled.small_shape()
    if value is None or small is None or (fill := Fact.of_tensor(value).entries) is None:
        return filled
    return Fact.of_entries(as_entries([fill.item()] * product(filled.shape).factor, small))


@rule("Expand")
def expand(step: Step) -> Fact:
    x, target = step[0], Fact.filled([_as_size(entry) for entry in step.sizes(1) or []])
    if x.axis is not None:  # What only repeats itself suits any layout of the rows.
        target = Fact(target.shape, target.axis, x.outer)
    return elementwise(x, target)


@rule("Tile")
def tile(step: Step) -> Fact:
    x, repeats = elementwise(step[0]), [_as_size(entry) for entry in step.sizes(1) or []]
    tiled = Fact.filled([size * count for size, count in zip(x.shape, repeats, strict=True)])
    return tiled if x.axis is None else Fact(tiled.shape, x.axis, x.outer * repeats[x.axis])


@rule("Range")
def arange(step: Step) -> Fact:
    if any(fact.counts_rows for fact in step.peek()):
        raise Mixes("numbers the rows")
    start, limit, stride = (fact.entries for fact in step.peek())
    if start is None or limit is None or stride is None:
        return Fact((unknown(),))
    length = limit.item() - start.item()
    return Fact((length if stride.item() == ONE and length.least >= 0 else unknown(),))


@rule("EyeLike")
def eye_like(step: Step) -> Fact:
    return along(step[0], dict(enumerate(step[0].shape)))


@rule("Transpose")
def transpose(step: Step) -> Fact:
    x = step[0]
    order = step.attribute("perm") or range(x.rank)[::-1]
    return combine([(x, range(x.rank))], order)


@rule("Squeeze")
def squeeze(step: Step) -> Fact:
    x, axes = step[0], step.numbers(1, "axes")
    if not axes and any(size.number is None for size in x.shape):
        raise Mixes("drops whichever axes happen to have size 1")
    axes = axes or [axis for axis, size in enumerate(x.shape) if size == ONE]
    if x.has_rows_on(axes):
        raise Mixes("drops the axis of the rows")
    return along(x, dict.fromkeys(axes))


@rule("Unsqueeze")
def unsqueeze(step: Step) -> Fact:
    x, axes = step[0], step.numbers(1, "axes") or []
    result: list[Label] = list(range(x.rank))
    for axis in sorted(axis % (x.rank + len(axes)) for axis in axes):
        result.insert(axis, ONE)
    return combine([(x, range(x.rank))], result)


@rule("Flatten")
def flatten(step: Step) -> Fact:
    x, axis = step[0], step.attribute("axis", 1)
    return _reshaped(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@rule("Reshape")
def reshape(step: Step) -> Fact:
    x, target = step[0], step.sizes(1) or []
    if not step.attribute("allowzero"):
        target = [_copying_zero(x, axis, entry) for axis, entry in enumerate(target)]
    # An entry of unknown sign may be the -1. It cannot hide the rows, or no entry would show them.
    sizes = [entry if entry == _INFERRED else _unless_inferred(entry) for entry in target]
    if _INFERRED in sizes:
        rest = product(size for size in sizes if size != _INFERRED)
        sizes[sizes.index(_INFERRED)] = _inferred(x, rest)
    return _reshaped(x, sizes)


def _copying_zero(x: Fact, axis: int, entry: Size) -> Size:
    """A 0 stands for the operand's size on that axis, and a computed entry may turn out as 0."""
    if entry == ZERO:
        return x.shape[axis]
    if entry == _INFERRED or entry.least >= 1:
        return entry
    if x.known_shape is not None and (axis >= x.rank or entry == x.shape[axis]):
        return entry
    if entry.counts_rows or axis == x.axis:
        raise Mixes("has a size that may be 0, which would stand for another")
    return unknown()


def _unless_inferred(entry: Size) -> Size:
    if entry.least < 0 and entry.counts_rows:
        raise Mixes("computes with the number of rows")
    return entry if entry.least >= 0 else unknown()


def _inferred(x: Fact, rest: Size) -> Size:
    if x.known_shape is None:
        return unknown()
    total = product(x.shape)
    if (quotient := total.over(rest)) is not None:
        return quotient
    if total.counts_rows and rest.counts_rows:
        total, rest = per_row(total), per_row(rest)
    if total.counts_rows or rest.counts_rows:
        raise Mixes("may cut through rows")
    return derived("/", total, rest, least=min(total.least, 1))


def _reshaped(x: Fact, sizes: Sequence[Size]) -> Fact:
    """The rows survive if as many elements lie before them, or after them, as did before."""
    x.check_is_data()
    result = Fact.filled(sizes)
    if x.axis is None and result.axis is None:
        return result
    if x.axis is None or result.axis is None:
        raise Mixes("works only for one number of rows")
    share = per_row(sizes[result.axis])
    before = product(x.shape[: x.axis]) * x.outer
    outer = before.over(product(sizes[: result.axis]))
    if outer is None or share.over(outer) is None:
        own = per_row(x.shape[x.axis]).over(x.outer)
        after = own and own * product(x.shape[x.axis + 1 :])
        inner = after and after.over(product(sizes[result.axis + 1 :]))
        outer = inner and share.over(inner)
    if outer is None:
        raise Mixes("deals the elements of the rows out anew")
    return Fact(result.shape, result.axis, outer)


@rule("Concat")
def concat(step: Step) -> Fact:
    parts = step.operands()
    axis = parts[0].position(step.attribute("axis"))
    if any(part.axis == axis for part in parts):
        if len(parts) == 1:
            return parts[0]
        raise Mixes("joins along the axis of the rows")
    result: list[Label] = list(range(parts[0].rank))
    result[axis] = sum((part.shape[axis] for part in parts), ZERO)
    return combine([(part, range(part.rank)) for part in parts], result, broadcasts=False)


@rule("Split")
def split(step: Step) -> list[Fact]:
    x, count = step[0], len(step.node.outputs)
    axis = x.position(step.attribute("axis", 0))
    even = x.shape[axis].over(Size(count))
    sizes = step.sizes(1, "split") or [even or unknown() for _ in range(count)]
    if x.entries is not None and not x.holds_floats and all(not size.unknowns for size in sizes):
        ends = [sum(size.factor for size in sizes[:n]) for n in range(count + 1)]
        spans = [range(ends[n], ends[n + 1]) for n in range(count)]
        return [Fact.of_entries(x.entries.take(list(span), axis)) for span in spans]
    return [along(x, {axis: _as_size(size)}) for size in sizes]


@rule("Pad")
def pad(step: Step) -> Fact:
    x, pads = step[0], step.sizes(1, "pads") or []
    axes = step.numbers(3) or range(x.rank)
    margins = zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
    return along(
        x,
        {
            axis: ZERO if x.position(axis) == x.axis else _as_size(x.shape[axis] + before + after)
            for axis, before, after in margins
            if (before, after) != (ZERO, ZERO)
        },
    )


@rule("DepthToSpace", "SpaceToDepth")
def shuffle_pixels(step: Step) -> Fact:
    x, block = step[0], Size(step.attribute("blocksize"))
    _, channels, height, width = x.shape
    if step.kind == "DepthToSpace":
        sizes = [channels.over(block * block), height * block, width * block]
    else:
        sizes = [channels * block * block, height.over(block), width.over(block)]
    return along(x, {axis: size or unknown() for axis, size in enumerate(sizes, 1)})
