"""Tells the text tasks by a tokenizer and a signature, without the tokenizer's library."""

from jitserve.tasks.materials import Materials
from jitserve_engines.formats.hub_folders import TOKENIZER_FILE


def reads_text(materials: Materials) -> bool:
    forward = (each for each in materials.functions if each.name == "forward")
    takes_tokens = any(spec.name == "input_ids" for each in forward for spec in each.inputs)
    return takes_tokens and materials.find(TOKENIZER_FILE) is not None


def scores_text(materials: Materials) -> bool:
    """Whether it gives `logits` for a whole text, and not for each token."""
    return reads_text(materials) and any(
        each.name == "logits" and each.shape is not None and len(each.shape) <= 2
        for each in materials.forward.outputs
    )
