"""Turning scores and search steps into sequences of labels."""

from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.compiler.lowering.selection import count, largest
from jitserve_engines.graph import GraphBuilder, Tensor


def _lengths(g: GraphBuilder, lengths: Tensor, sequences: Tensor) -> Tensor:
    """As a column, checked against sequences of [batch, steps, ...]."""
    column = g.reshape(g.cast(lengths, "int64"), [g.size(sequences, 0), 1])
    fits = (column >= 0) & (column <= g.size(sequences, 1))
    return g.require(column, fits, "lengths from 0 to the number of steps")


def _best_path(
    g: GraphBuilder,
    emissions: Tensor,
    transitions: Tensor,
    ends: tuple[Tensor, Tensor] | None,
    lengths: Tensor,
    steps: Tensor,
) -> tuple[Tensor, Tensor]:
    """The best score, and its labels as [batch, steps] with 0 past each length.

    `ends` holds each label's score for starting a sequence, and for ending one.
    """
    labels = g.arange(g.size(emissions, 2))

    def finish(scores: Tensor, done: Tensor | int) -> Tensor:
        if ends is None:
            return scores
        return g.op("Where", g.op("Equal", lengths, done), scores + ends[1], scores)

    def advance(step: Tensor, scores: Tensor) -> list[Tensor]:
        options = g.op("Unsqueeze", scores, [2]) + transitions
        emitted = g.op("Gather", emissions, g.op("Min", step + 1, steps - 1), axis=1)
        reached = g.op("ReduceMax", options, [1], keepdims=0) + emitted
        goes_on = lengths > step + 1
        # Past its length, a sequence stays on its label.
        previous = g.op("Where", goes_on, g.op("ArgMax", options, axis=1, keepdims=0), labels)
        return [finish(g.op("Where", goes_on, reached, scores), step + 2), previous]

    # Both loops run at least once, because the shape of an empty stack is unknown.
    steps = g.op("Max", wanted := steps, 1)
    first = g.op("Gather", emissions, 0, axis=1)
    scores, history = g.loop(
        steps, [finish(first if ends is None else first + ends[0], 1)], advance
    )

    def retreat(step: Tensor, label: Tensor) -> list[Tensor]:
        previous = g.op("Gather", history, steps - 1 - step)
        label = g.op("GatherElements", previous, label, axis=1)
        return [label, g.op("Squeeze", label, [1])]

    _, backwards = g.loop(steps, [g.op("ArgMax", scores, axis=1)], retreat)
    positions = g.arange(wanted)
    path = g.op("Transpose", g.op("Gather", backwards, steps - 1 - positions), perm=[1, 0])
    return g.op("ReduceMax", scores, [1], keepdims=0), g.op("Where", positions < lengths, path, 0)


@lowers("viterbi_decode")
def viterbi_decode(
    g: GraphBuilder,
    potentials: Tensor,
    transitions: Tensor,
    lengths: Tensor,
    *,
    include_bos_eos_tag: bool = True,
) -> tuple[Tensor, Tensor]:
    lengths = _lengths(g, lengths, potentials)
    ends = g.op("Gather", transitions, -1), g.op("Gather", transitions, -2)
    steps = largest(g, lengths)
    return _best_path(
        g, potentials, transitions, ends if include_bos_eos_tag else None, lengths, steps
    )


@lowers("crf_decoding", limits="padded sequences with their lengths")
def crf_decoding(
    g: GraphBuilder, emissions: Tensor, transitions: Tensor, label: Tensor | None, lengths: Tensor
) -> Tensor:
    lengths, steps = _lengths(g, lengths, emissions), g.size(emissions, 1)
    ends = g.op("Gather", transitions, 0), g.op("Gather", transitions, 1)
    between = g.op("Slice", transitions, [2], g.shape(transitions, 0, 1), [0])
    _, path = _best_path(g, emissions, between, ends, lengths, steps)
    if label is None:
        return path
    is_right = g.op("Equal", path, g.reshape(label, g.shape(path))) & (g.arange(steps) < lengths)
    return g.cast(is_right, "int64")


@lowers("gather_tree")
def gather_tree(g: GraphBuilder, ids: Tensor, parents: Tensor) -> Tensor:
    steps, width = g.size(ids, 0), g.size(ids, 2)

    def retreat(step: Tensor, beams: Tensor) -> list[Tensor]:
        beams = g.require(beams, (beams >= 0) & (beams < width), "parents that are beam numbers")
        parent, chosen = (
            g.op("GatherElements", g.op("Gather", each, steps - 1 - step), beams, axis=1)
            for each in (parents, ids)
        )
        return [g.cast(parent, "int64"), chosen]

    _, backwards = g.loop(steps, [g.op("Expand", g.arange(width), g.shape(ids, 1))], retreat)
    return g.reshape(g.op("Gather", backwards, steps - 1 - g.arange(steps)), g.shape(ids))


@lowers("edit_distance", limits="padded sequences with their lengths")
def edit_distance(
    g: GraphBuilder,
    guesses: Tensor,
    references: Tensor,
    guess_lengths: Tensor,
    reference_lengths: Tensor,
    *,
    normalized: bool = False,
) -> tuple[Tensor, Tensor]:
    guess_lengths = _lengths(g, guess_lengths, guesses)
    reference_lengths = _lengths(g, reference_lengths, references)
    columns = g.arange(g.size(references, 1) + 1)
    insertions = columns - g.op("Unsqueeze", columns, [1])
    impossible = g.size(guesses, 1) + g.size(references, 1) + 1
    insertions = g.op("Where", insertions >= 0, insertions, impossible)

    def next_row(step: Tensor, row: Tensor) -> list[Tensor]:
        differs = ~g.op("Equal", g.op("Gather", guesses, g.sizes([step]), axis=1), references)
        replaced = g.op("Slice", row, [0], [-1], [1]) + g.cast(differs, "int64")
        direct = g.op("Min", row + 1, g.op("Pad", replaced, [0, 1, 0, 0], impossible))
        cheapest = g.op("ReduceMin", g.op("Unsqueeze", direct, [2]) + insertions, [1], keepdims=0)
        return [g.op("Where", step < guess_lengths, cheapest, row)]

    first = g.op("Expand", columns, g.shape(guess_lengths))
    [last] = g.loop(largest(g, guess_lengths), [first], next_row)
    distance = g.cast(g.op("GatherElements", last, reference_lengths, axis=1), "float32")
    if normalized:
        lengths = g.require(
            reference_lengths, reference_lengths > 0, "references that are not empty"
        )
        distance = distance / g.cast(lengths, "float32")
    return g.shape(guesses, 0, 1), distance


@lowers("ctc_align", limits="padded sequences with their lengths")
def ctc_align(
    g: GraphBuilder,
    labels: Tensor,
    lengths: Tensor,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Tensor, Tensor]:
    positions = g.arange(g.size(labels, 1))
    stays = (positions < _lengths(g, lengths, labels)) & ~g.op("Equal", labels, blank)
    if merge_repeated:
        before = g.op("Slice", g.op("Pad", labels, [0, 1, 0, 0], -1), [0], [-1], [1])
        stays = stays & ~g.op("Equal", labels, before)
    _, order = g.ops("TopK", 2, g.cast(stays, "int32"), g.shape(labels, 1, 2))
    sizes = g.op("Unsqueeze", count(g, stays, 1), [1])
    packed = g.op(
        "Where", positions < sizes, g.op("GatherElements", labels, order, axis=1), padding_value
    )
    return packed, g.cast(sizes, labels.dtype)
