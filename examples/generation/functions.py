"""Text generation around a layer that takes new tokens and the cache of the earlier ones."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field
from tokenizers import Tokenizer

import jitserve

HERE = Path(__file__).parent
CONFIG = json.loads((HERE / "config.json").read_bytes())
TOKENIZER = Tokenizer.from_file(HERE / "tokenizer.json").compile()
END, LONGEST, HEADS = CONFIG["eos_token_id"], CONFIG["n_positions"], CONFIG["n_head"]
NO_CACHE = np.zeros((CONFIG["n_layer"], 2, HEADS, 0, CONFIG["n_embd"] // HEADS), np.float32)


@jitserve.function
def generate(
    prompt: Annotated[str, Field(max_length=100_000)],
    context: jitserve.Context,
    max_tokens: Annotated[int, Field(ge=1)] = 40,
) -> Iterator[str]:
    """The likeliest continuation, token by token."""
    ids, cache = list(TOKENIZER.encode(prompt).ids) or [END], NO_CACHE
    if len(ids) + max_tokens > LONGEST:
        raise jitserve.InputError(
            f"the prompt's {len(ids)} tokens and {max_tokens} more are over the model's {LONGEST}."
        )
    text = TOKENIZER.decode_stream()
    for _ in range(max_tokens):
        logits, cache = context.call("forward", np.int64(ids), cache)
        ids = [int(logits.argmax())]
        if ids == [END]:
            return
        if piece := text.step(ids[0]):  # A character may take several tokens.
            yield piece
