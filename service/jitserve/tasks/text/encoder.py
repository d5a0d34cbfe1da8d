"""Runs a transformer's `forward` on texts of any lengths."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from jitserve.functions.context import Context
from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.text.settings import ModelConfig, read_settings
from jitserve.tasks.text.tokenizing import TextReader, Tokens
from jitserve_engines.tensors.signature import DYNAMIC, Array, Attribute

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
# A CPU gains little from a longer run, and other requests would wait for it. Where more does gain,
# the scheduler joins runs of one length.
_RUN_TOKENS = 128
_ROUND_TOKENS = 8192  # Bounds the token vectors that one request holds.

Run = tuple[int, list[int]]
"""A padded length, and the positions of the texts that run together at it."""


class Encoder:
    """A text's padding follows from its own length, so its neighbours never change its input."""

    def __init__(self, materials: Materials) -> None:
        """Raises `TaskError`."""
        inputs = {each.name: each for each in materials.forward.inputs if not each.optional}
        if "input_ids" not in inputs or inputs.keys() - _INPUTS:
            raise TaskError(
                f"the graph takes {', '.join(inputs):.200}. The inputs that are understood are "
                f"input_ids and, if it needs them, {', '.join(_INPUTS[1:])}."
            )
        rows, length = _declared_sizes(inputs["input_ids"].shape)
        self._names = list(inputs)
        self._fixed_length = None if length == DYNAMIC else length
        self._has_mask = "attention_mask" in inputs
        if self._fixed_length and not self._has_mask:
            raise TaskError("the graph takes texts of one length only, and no attention_mask.")
        self._joins = rows == DYNAMIC and "forward" in materials.batched
        self.config = read_settings(ModelConfig, materials, "config.json")
        self.reader = TextReader(materials, self.config, self._fixed_length)

    @property
    def attributes(self) -> list[Attribute]:
        return [Attribute("max_tokens", "max_tokens", "int", self.reader.longest)]

    def run(
        self, texts: Sequence[Tokens], output: int, context: Context
    ) -> Iterator[tuple[int, Array]]:
        """Each text's position and its row of that output, with any padding, in no set order."""
        for runs in _rounds(self._runs(texts)):
            calls = [self._inputs(length, [texts[n] for n in members]) for length, members in runs]
            for (_, members), outputs in zip(
                runs, context.call_many("forward", calls), strict=True
            ):
                yield from zip(members, outputs[output], strict=True)

    def _runs(self, texts: Sequence[Tokens]) -> Iterator[Run]:
        """The longest come first, so that the cores finish together."""
        groups = defaultdict(list)
        for position, text in enumerate(texts):
            groups[self._padded(len(text.ids))].append(position)
        for length, members in sorted(groups.items(), reverse=True):
            rows = max(1, _RUN_TOKENS // length) if self._joins else 1
            for start in range(0, len(members), rows):
                yield length, members[start : start + rows]

    def _padded(self, length: int) -> int:
        """By at most 3 tokens or a sixteenth, as padding costs as much as text does."""
        if self._fixed_length or not (self._joins and self._has_mask):
            return self._fixed_length or length
        step = max(4, 1 << length.bit_length() >> 5)
        return min(length + -length % step, self.reader.longest)

    def _inputs(self, length: int, texts: Sequence[Tokens]) -> tuple[Array, ...]:
        ids, mask, types, positions = arrays = np.zeros((4, len(texts), length), np.int64)
        ids[:] = max(0, self.config.pad_token_id or 0)
        positions[:] = np.arange(length) + self.config.first_position
        for row, text in enumerate(texts):
            own = np.s_[row, : len(text.ids)]
            ids[own], mask[own], types[own] = text.ids, 1, text.types
        return tuple(arrays[_INPUTS.index(name)] for name in self._names)


def _declared_sizes(shape: tuple[int, ...] | None) -> tuple[int, int]:
    if shape is None:
        return DYNAMIC, DYNAMIC
    if len(shape) != 2 or shape[0] not in (DYNAMIC, 1):
        raise TaskError(f"input_ids has the shape {list(shape)}, expected [-1, tokens].")
    return shape[0], shape[1]


def _rounds(runs: Iterator[Run]) -> Iterator[list[Run]]:
    chosen, tokens = [], 0
    for length, members in runs:
        chosen.append((length, members))
        tokens += length * len(members)
        if tokens >= _ROUND_TOKENS:
            yield chosen
            chosen, tokens = [], 0
    if chosen:
        yield chosen
