"""Sentence embeddings."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import TypedDict

from jitserve.functions.context import Context
from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.task import Task
from jitserve.tasks.text.encoder import Encoder
from jitserve.tasks.text.pooling import Modules, Pooling, Step, normalised
from jitserve.tasks.text.settings import Usage, read_settings
from jitserve.tasks.text.tokenizing import check_count
from jitserve.wire.quoting import quote
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.signature import DYNAMIC, TensorSpec

Dimensions = Annotated[int, Field(ge=1)] | None
TokenIds = Annotated[list[int], Field(fail_fast=True)]

_STATES = ("last_hidden_state", "token_embeddings")
_POOLED = "sentence_embedding"


class Embeddings(TypedDict):
    vectors: list[bytes]
    """Each as little-endian float32."""
    tokens: int


def build(materials: Materials) -> Task:
    embedder = Embedder(materials)
    return Task(
        {"embed": embedder.embed, "embed_with_usage": embedder.embed_with_usage},
        embedder.encoder.attributes,
    )


class Embedder:
    def __init__(self, materials: Materials) -> None:
        """Raises `TaskError`."""
        self.encoder = Encoder(materials)
        self._usage = read_settings(Usage, materials, "config_sentence_transformers.json")
        if (name := self._usage.default_prompt_name) not in (None, *self._usage.prompts):
            raise TaskError(f"its default_prompt_name, {quote(name)}, is not among its prompts.")
        modules = Modules(materials)
        self._normalises = modules.normalises
        self._output, self._pooling, self._steps = self._choose_output(materials, modules)

    def embed(
        self,
        texts: list[str],
        context: Context,
        truncate: bool = False,
        dimensions: Dimensions = None,
        prompt_name: str | None = None,
    ) -> NDArray[np.float32]:
        """A vector for each text. One that is too long is refused, unless `truncate` is set."""
        return self._embed(texts, truncate, dimensions, prompt_name, context)[0]

    def embed_with_usage(
        self,
        texts: list[str | TokenIds],
        context: Context,
        truncate: bool = False,
        dimensions: Dimensions = None,
        prompt_name: str | None = None,
    ) -> Embeddings:
        """`embed` as /v1/embeddings needs it: it also takes token ids, and counts the tokens."""
        vectors, tokens = self._embed(texts, truncate, dimensions, prompt_name, context)
        return {"vectors": [row.tobytes() for row in vectors.astype("<f4")], "tokens": tokens}

    def _embed(
        self,
        texts: Sequence[str | list[int]],
        truncate: bool,
        dimensions: int | None,
        prompt_name: str | None,
        context: Context,
    ) -> tuple[NDArray[np.float32], int]:
        check_count(texts)
        reader, prompt = self.encoder.reader, self._prompt(prompt_name)
        tokens = [
            reader.read(prompt + text, truncate, f"text {n}")
            if isinstance(text, str)
            else reader.read_ids(text, truncate, f"text {n}")
            for n, text in enumerate(texts)
        ]
        prompt_length, rows = reader.prompt_length(prompt), {}
        for n, row in self.encoder.run(tokens, self._output, context):
            rows[n] = row.astype(np.float32, copy=False)
            if self._pooling is not None:
                prompted = prompt_length if isinstance(texts[n], str) else 0
                rows[n] = self._pooling(rows[n][: len(tokens[n].ids)], prompted)
        vectors = np.array([rows[n] for n in range(len(texts))], np.float32)
        for step in self._steps:
            vectors = step(vectors)
        return self._shortened(vectors, dimensions), sum(len(each.ids) for each in tokens)

    def _prompt(self, name: str | None) -> str:
        prompts = self._usage.prompts
        if name is not None and name not in prompts:
            known = ", ".join(prompts) or "none"
            raise InputError(f"there is no prompt {quote(name)}. The model has: {known}.")
        return prompts.get(name or self._usage.default_prompt_name or "") or ""

    def _shortened(self, vectors: NDArray[np.float32], asked: int | None) -> NDArray[np.float32]:
        width = vectors.shape[1]
        if asked is not None and asked > width:
            raise InputError(f"'dimensions' is {asked}, but the model's vectors have {width}.")
        if (kept := asked or self._usage.truncate_dim or width) >= width:
            return vectors
        return normalised(vectors[:, :kept]) if self._normalises else vectors[:, :kept]

    def _choose_output(
        self, materials: Materials, modules: Modules
    ) -> tuple[int, Pooling | None, list[Step]]:
        """The folder's modules come first. Without them, a graph may have its own inside."""
        outputs = materials.forward.outputs
        names = [each.name for each in outputs]
        states = self._token_vectors(outputs)
        if _POOLED in names and (states is None or not modules.are_given):
            return names.index(_POOLED), None, [normalised] * modules.normalises
        if states is None:
            raise TaskError(
                f"the graph gives {', '.join(map(str, outputs)):.200}, expected a vector for each "
                f"token ({_STATES[0]}) or for each text ({_POOLED})."
            )
        pooling, width = modules.pooling(), _width(states)
        return outputs.index(states), pooling, modules.steps(width and width * len(pooling.modes))

    def _token_vectors(self, outputs: Sequence[TensorSpec]) -> TensorSpec | None:
        """Logits for each token have the same shape, but mean something else."""
        if named := [each for each in outputs if each.name in _STATES]:
            return named[0]
        first, hidden = outputs[0], self.encoder.config.hidden_size
        fits = hidden is None or _width(first) in (None, hidden)
        return first if len(first.shape or ()) == 3 and fits and "logit" not in first.name else None


def _width(spec: TensorSpec) -> int | None:
    return spec.shape[-1] if spec.shape and spec.shape[-1] != DYNAMIC else None
