"""Losses, which a saved layer may return beside its predictions."""

from jitserve_engines.compiler.lowering.ops.embedding import checked_ids, expected_ids
from jitserve_engines.compiler.lowering.ops.normalization import log_softmax
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor


def _reduce(g: GraphBuilder, losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    divisors = {"sum": None, "mean": g.op("Size", losses)}
    if reduction == "batchmean":
        divisors[reduction] = g.size(losses, 0)
    if reduction not in divisors:
        raise Refusal(f"reduction '{reduction}' is not supported")
    total, divisor = g.op("ReduceSum", losses, keepdims=0), divisors[reduction]
    return total if divisor is None else total / g.cast(divisor, total.dtype)


def _pick(g: GraphBuilder, scores: Tensor, label: Tensor, axis: int, ignore_index: int) -> Tensor:
    """Each label's score, or 0 where it is ignored. `label` has a size of 1 along `axis`."""
    label, count = g.cast(label, "int64"), g.size(scores, axis)
    is_ignored = g.op("Equal", label, ignore_index)
    ids = checked_ids(g, g.op("Where", is_ignored, 0, label), count)
    expects = expected_ids(g, "labels", label, count)
    return g.op(
        "Where", is_ignored, 0, g.op("GatherElements", scores, ids, axis=axis, expects=expects)
    )


@lowers("cross_entropy_with_softmax", ignore=["numeric_stable_mode"])
def cross_entropy_with_softmax(
    g: GraphBuilder,
    x: Tensor,
    label: Tensor,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    """The probabilities, then the loss."""
    axis %= x.rank
    logs = log_softmax(g, x, axis=axis) if use_softmax else g.op("Max", g.op("Log", x), -1e20)
    probabilities = g.op("Softmax", x, axis=axis) if use_softmax else x
    if soft_label:
        return probabilities, -g.op("ReduceSum", label * logs, [axis])
    if label.rank < x.rank:
        return probabilities, g.op(
            "Squeeze", _pick(g, -logs, g.op("Unsqueeze", label, [axis]), axis, ignore_index), [axis]
        )
    return probabilities, _pick(g, -logs, label, axis, ignore_index)


@lowers("nll_loss")
def nll_loss(
    g: GraphBuilder,
    x: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    picked = g.op("Squeeze", _pick(g, x, g.op("Unsqueeze", label, [1]), 1, ignore_index), [1])
    is_ignored = g.op("Equal", label, ignore_index)
    weights = g.cast(~is_ignored, x.dtype)
    if weight is not None:
        ids = g.op("Clip", label, 0, g.size(weight, 0) - 1)  # `_pick` reports the bad ones.
        weights = weights * g.op("Gather", weight, ids)
    if reduction != "mean":
        return _reduce(g, -picked * weights, reduction)
    total = _reduce(g, weights, "sum")
    return _reduce(g, -picked * weights, "sum") / g.op("Where", g.op("Equal", total, 0), 1, total)


@lowers("bce_loss")
def bce_loss(g: GraphBuilder, x: Tensor, label: Tensor) -> Tensor:
    # As with ids, a Gather that fails is the check; this form of it leaves the rows independent.
    is_outside = g.cast(~((x >= 0) & (x <= 1)), "int64")
    expects = "probabilities from 0 to 1 for the binary cross entropy"
    x = x + g.op("Gather", g.constant([0], x.dtype), is_outside, expects=expects)
    log_yes, log_no = (g.op("Max", g.op("Log", each), -100) for each in (x, 1 - x))
    return (label - 1) * log_no - label * log_yes


@lowers("sigmoid_cross_entropy_with_logits")
def sigmoid_cross_entropy_with_logits(
    g: GraphBuilder,
    x: Tensor,
    label: Tensor,
    pos_weight: Tensor | None = None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
    weighs_tail_only: bool = False,
) -> Tensor:
    """`weighs_tail_only` stands for how Paddle 2 applies `pos_weight`."""
    tail = g.op("Log", 1 + g.op("Exp", -g.op("Abs", x)))
    if pos_weight is None:
        losses = g.op("Max", x, 0) - x * label + tail
    elif weighs_tail_only:
        losses = g.op("Max", x, 0) - x * label + pos_weight * tail
    else:
        losses = (1 - label) * x + pos_weight * (g.op("Max", -x, 0) + tail)
    is_ignored = g.op("Equal", g.cast(label, "int64"), ignore_index)
    losses = g.op("Where", is_ignored, 0, losses)
    if not normalize:
        return losses
    return losses / g.op("Max", _reduce(g, g.cast(~is_ignored, x.dtype), "sum"), 1e-5)


@lowers("kldiv_loss")
def kldiv_loss(
    g: GraphBuilder, x: Tensor, label: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    if log_target:
        return _reduce(g, g.op("Exp", label) * (label - x), reduction)
    losses = g.op("Where", label <= 0, 0, label * (g.op("Log", label) - x))
    return _reduce(g, losses, reduction)


@lowers("huber_loss")
def huber_loss(g: GraphBuilder, x: Tensor, label: Tensor, *, delta: float) -> tuple[Tensor, Tensor]:
    residual = label - x
    distance = g.op("Abs", residual)
    near, far = 0.5 * residual * residual, delta * (distance - 0.5 * delta)
    return g.op("Where", distance <= delta, near, far), residual


@lowers("log_loss")
def log_loss(g: GraphBuilder, x: Tensor, label: Tensor, *, epsilon: float) -> Tensor:
    return -label * g.op("Log", x + epsilon) - (1 - label) * g.op("Log", 1 - x + epsilon)


@lowers("hinge_loss")
def hinge_loss(g: GraphBuilder, logits: Tensor, labels: Tensor) -> Tensor:
    return g.op("Max", 1 - logits * (2 * labels - 1), 0)


@lowers("identity_loss")
def identity_loss(g: GraphBuilder, x: Tensor, *, reduction: int = 1) -> Tensor:
    return _reduce(g, x, ("sum", "mean", "none")[reduction])


@lowers("label_smooth")
def label_smooth(
    g: GraphBuilder, label: Tensor, prior: Tensor | None = None, *, epsilon: float = 0.0
) -> Tensor:
    spread = 1 / g.cast(g.size(label, -1), label.dtype) if prior is None else g.reshape(prior, [-1])
    return (1 - epsilon) * label + epsilon * spread


@lowers("warpctc", limits="padded sequences with their lengths", ignore=["norm_by_times"])
def warpctc(
    g: GraphBuilder,
    logits: Tensor,
    labels: Tensor,
    lengths: Tensor,
    label_lengths: Tensor,
    *,
    blank: int = 0,
) -> Tensor:
    """The CTC loss of `[time, batch, classes]`, summed over all alignments by dynamic programming.

    A path's states are the labels with a blank before, between and after them.
    """
    never = -1e30
    lengths, label_lengths = (
        g.reshape(g.cast(n, "int64"), [-1, 1]) for n in (lengths, label_lengths)
    )
    fits = (lengths >= 0) & (lengths <= g.size(logits, 0)) & (label_lengths >= 0)
    fits = fits & (label_lengths <= g.size(labels, 1))
    lengths = g.require(lengths, fits, "CTC lengths from 0 to those of the padded sequences")
    states = g.arange(2 * g.size(labels, 1) + 1)
    spaced = g.op("Gather", g.op("Pad", g.cast(labels, "int64"), [0, 0, 0, 1]), states / 2, axis=1)
    is_label = g.op("Equal", g.op("Mod", states, 2), 1) & (states < 2 * label_lengths)
    symbols = checked_ids(g, g.op("Where", is_label, spaced, blank), g.size(logits, 2))
    expects = expected_ids(g, "labels", labels, g.size(logits, 2))
    logs = g.op("LogSoftmax", logits, axis=2)

    def shifted(x: Tensor, by: int, filler: float) -> Tensor:
        return g.op("Slice", g.op("Pad", x, [0, by, 0, 0], filler), [0], [-by], [1])

    may_skip = is_label & ~g.op("Equal", symbols, shifted(symbols, 2, -1))

    def advance(step: Tensor, scores: Tensor) -> list[Tensor]:
        skipped = g.op("Where", may_skip, shifted(scores, 2, never), never)
        ways = [g.op("Unsqueeze", way, [2]) for way in (scores, shifted(scores, 1, never), skipped)]
        reached = g.op("ReduceLogSumExp", g.op("Concat", *ways, axis=2), [2], keepdims=0)
        emitted = g.op(
            "GatherElements", g.op("Gather", logs, step), symbols, axis=1, expects=expects
        )
        return [g.op("Where", step < lengths, reached + emitted, scores)]

    start = g.op("Where", g.op("Equal", states, 0), g.constant(0, logits.dtype), never)
    (scores,) = g.loop(g.size(logits, 0), [g.op("Expand", start, g.shape(symbols))], advance)
    is_final = (states >= 2 * label_lengths - 1) & (states <= 2 * label_lengths)
    loss = -g.op("ReduceLogSumExp", g.op("Where", is_final, scores, never), [1])
    return g.op("Where", loss > -never / 2, 0, loss)  # Labels that cannot fit cost nothing.
