"""Losses."""

from dataclasses import replace

from jitserve_engines.formats.legacy.spelling import LegacyOp, Spelling, apply_rule
from jitserve_engines.formats.program import Op


def _cross_entropy(op: LegacyOp) -> list[Op]:
    """These take probabilities, not logits."""
    made = apply_rule(op, "cross_entropy_with_softmax(X, Label) -> _, Y")
    return [replace(made, attributes={**made.attributes, "use_softmax": False})]


SPELLINGS: dict[str, Spelling] = {
    "softmax_with_cross_entropy": "cross_entropy_with_softmax(Logits, Label) -> Softmax, Loss",
    "cross_entropy": _cross_entropy,
    "cross_entropy2": _cross_entropy,
    "nll_loss": "nll_loss(X, Label, Weight) -> Out, Total_weight",
    "bce_loss": "bce_loss(X, Label) -> Out",
    "sigmoid_cross_entropy_with_logits": (
        "sigmoid_cross_entropy_with_logits(X, Label, pos_weight) -> Out"
    ),
    "kldiv_loss": "kldiv_loss(X, Target) -> Loss",
    "huber_loss": "huber_loss(X, Y) -> Out, Residual",
    "log_loss": "log_loss(Predicted, Labels) -> Loss",
    "hinge_loss": "hinge_loss(Logits, Labels) -> Loss",
    "label_smooth": "label_smooth(X, PriorDist) -> Out",
    "warpctc": "warpctc(Logits, Label, LogitsLength, LabelLength) -> Loss",
}
