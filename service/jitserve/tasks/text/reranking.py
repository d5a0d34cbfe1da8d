"""Ranks texts by how well they answer a query, with a cross-encoder."""

from typing import Annotated

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from jitserve.functions.context import Context
from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.task import Task
from jitserve.tasks.text.encoder import Encoder
from jitserve.tasks.text.settings import Usage, read_settings
from jitserve.tasks.text.tokenizing import check_count, check_pairs
from jitserve_engines.tensors.signature import DYNAMIC

Count = Annotated[int, Field(ge=1)] | None


class Ranked(TypedDict):
    index: int
    score: float


def build(materials: Materials) -> Task:
    reranker = Reranker(materials)
    return Task({"rerank": reranker.rerank}, reranker.encoder.attributes)


class Reranker:
    def __init__(self, materials: Materials) -> None:
        """Raises `TaskError`."""
        self.encoder = Encoder(materials)
        outputs = materials.forward.outputs
        self._output = next((n for n, each in enumerate(outputs) if each.name == "logits"), 0)
        labels = len(self.encoder.config.id2label) or 1
        per_text = (outputs[self._output].shape or ())[1:]
        if [labels if size == DYNAMIC else size for size in per_text] not in ([], [1]):
            raise TaskError(
                f"the graph gives {outputs[self._output]}, expected one score for each pair."
            )
        if read_settings(Usage, materials, "config_sentence_transformers.json").default_prompt_name:
            raise TaskError("it has a default_prompt_name, which is not understood for pairs.")

    def rerank(
        self,
        query: str,
        texts: list[str],
        context: Context,
        top_k: Count = None,
        truncate: bool = False,
        max_text_tokens: Count = None,
    ) -> list[Ranked]:
        """Each text's position and its score from 0 to 1, best first.

        A pair that is too long is refused, unless `truncate` or `max_text_tokens` is set.
        """
        check_count(texts)
        check_pairs(query, texts)
        reader = self.encoder.reader
        longest = max_text_tokens or (reader.longest if truncate else None)
        pairs = [
            reader.read_pair(query, each, longest, f"text {n}") for n, each in enumerate(texts)
        ]
        logits = np.empty(len(texts))
        for n, row in self.encoder.run(pairs, self._output, context):
            logits[n] = row.item()
        scores = np.exp(-np.logaddexp(0, -logits))  # The sigmoid, without overflow.
        order = np.argsort(-logits, kind="stable")[:top_k].tolist()
        return [{"index": n, "score": float(scores[n])} for n in order]
