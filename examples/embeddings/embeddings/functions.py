"""Sentence embeddings: strings in, unit vectors out."""

from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from tokenizers import Tokenizer, Truncation

import jitserve

MAX_TOKENS = 256  # As sentence-transformers has it for this model.
MAX_TEXTS = 1024
MAX_CHARACTERS = 100_000

_LENGTH_STEP = 8  # Texts of one padded length share a batch, also across requests.

_tokenizer = Tokenizer.from_file(Path(__file__).parent / "tokenizer.json").compile()

Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]


@jitserve.function
def embed(
    texts: Annotated[list[Text], Field(min_length=1, max_length=MAX_TEXTS)],
    context: jitserve.Context,
) -> NDArray[np.float32]:
    """One row for each text: the mean of its tokens' vectors, scaled to length 1."""
    tokens = [_tokenizer.encode(t, padding=None, truncation=Truncation(MAX_TOKENS)) for t in texts]
    outputs = context.call_many("forward", [_inputs(each.ids) for each in tokens])
    means = np.stack(
        [states[0, : len(each)].mean(0) for each, (states, *_) in zip(tokens, outputs, strict=True)]
    )
    return means / np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12)


def _inputs(ids: list[int]) -> tuple[np.ndarray, ...]:
    """input_ids, attention_mask and token_type_ids."""
    padded, mask, types = np.zeros((3, 1, len(ids) + -len(ids) % _LENGTH_STEP), np.int64)
    padded[0, : len(ids)] = ids
    mask[0, : len(ids)] = 1
    return padded, mask, types
