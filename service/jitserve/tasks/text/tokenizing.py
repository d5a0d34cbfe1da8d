"""Texts to tokens, within the model's length."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Encoding, Tokenizer, Truncation

from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.text.settings import ModelConfig, SentenceConfig, TokenizerConfig, read_settings
from jitserve_engines.errors import InputError, TooLargeError
from jitserve_engines.formats.hub_folders import TOKENIZER_FILE

MOST_TEXTS = 2048
MOST_CHARACTERS = 1_000_000
MOST_QUERY_CHARACTERS = 16_000_000
"""Over all pairs, since the query is read anew for each."""

_LARGEST_TOKENIZER = 64 << 20
_USUAL_LENGTH = 512
_ENDLESS = 1e9


class Tokens(NamedTuple):
    ids: NDArray[np.int32]
    types: NDArray[np.int32]
    """Which text of a pair each belongs to."""


class TextReader:
    """Any number of threads may use it. Each method names its text as `what` in errors."""

    def __init__(self, materials: Materials, config: ModelConfig, fixed_length: int | None) -> None:
        """`fixed_length` is the only one that the graph takes, if so. Raises `TaskError`."""
        own = read_settings(TokenizerConfig, materials, "tokenizer_config.json")
        sentence = read_settings(SentenceConfig, materials, "sentence_bert_config.json")
        positions = config.max_position_embeddings - config.first_position
        # The length in tokenizer.json is a leftover of training, which its own libraries ignore.
        limits = (
            sentence.max_seq_length or own.model_max_length,
            positions if config.has_position_table or not sentence.max_seq_length else 0,
            fixed_length or 0,
        )
        self.longest = int(min((n for n in limits if 0 < n < _ENDLESS), default=_USUAL_LENGTH))
        self._side = own.truncation_side
        self._lowers = sentence.do_lower_case
        self._tokenizer = _read_tokenizer(materials)
        known = self._tokenizer.get_vocab_size()
        self._vocabulary = min(known, config.vocab_size or known)
        self._opening, self._closing = self._special_tokens()

    def read(self, text: str, truncate: bool, what: str) -> Tokens:
        cut = self._cut() if truncate else None
        return self._checked(self._encode(self._clean(text, what), cut), what)

    def read_pair(self, query: str, text: str, longest: int | None, what: str) -> Tokens:
        """With `longest`, `text` keeps at most so many tokens, and the pair is cut to fit."""
        query, text = self._clean(query, "the query"), self._clean(text, what)
        cut = None
        if longest is not None:
            room = len(self._encode((query, ""), None)) + longest
            cut = self._cut("only_second", room) if room < self.longest else self._cut()
        return self._checked(self._encode((query, text), cut), f"{what} with the query")

    def read_ids(self, given: Sequence[int], truncate: bool, what: str) -> Tokens:
        """They may come with or without the special tokens that stand around every text."""
        stray = next((each for each in given if not 0 <= each < self._vocabulary), None)
        if stray is not None:
            raise InputError(
                f"{what} has the token {stray}, but this model's are 0 to "
                f"{self._vocabulary - 1}. Send text, or tokens from this model's own tokenizer."
            )
        ids, opening, closing = list(given), self._opening, self._closing
        if ids[: len(opening)] == opening:
            ids = ids[len(opening) :]
        if closing and ids[-len(closing) :] == closing:
            ids = ids[: -len(closing)]
        if truncate and (excess := len(opening) + len(ids) + len(closing) - self.longest) > 0:
            ids = ids[excess:] if self._side == "left" else ids[:-excess]
        ids = [*opening, *ids, *closing]
        self._check_length(len(ids), what)
        return Tokens(np.array(ids, np.int32), np.zeros(len(ids), np.int32))

    def prompt_length(self, prompt: str) -> int:
        """The tokens that it takes at the start of a text, with the special ones before it."""
        if not prompt:
            return 0
        return len(self._encode(self._clean(prompt, "the prompt"), None)) - len(self._closing)

    def _clean(self, text: str, what: str) -> str:
        if len(text) > MOST_CHARACTERS:
            raise TooLargeError(
                f"{what} has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}."
            )
        try:
            text.encode()
        except UnicodeError:
            raise InputError(f"{what} has half of a surrogate pair, which is no text.") from None
        return text.strip().lower() if self._lowers else text.strip()

    def _cut(
        self, strategy: Literal["longest_first", "only_second"] = "longest_first", length: int = 0
    ) -> Truncation:
        return Truncation(length or self.longest, strategy, self._side)

    def _encode(self, text: str | tuple[str, str], cut: Truncation | None) -> Encoding:
        try:
            return self._tokenizer.encode(text, padding=None, truncation=cut)
        except ValueError as error:  # Such as for an unknown word, where there is no [UNK].
            raise InputError(f"the tokenizer refuses a text: {error}.") from error

    def _checked(self, encoding: Encoding, what: str) -> Tokens:
        self._check_length(len(encoding), what)
        return Tokens(np.array(encoding.ids, np.int32), np.array(encoding.type_ids, np.int32))

    def _check_length(self, count: int, what: str) -> None:
        if count > self.longest:
            raise InputError(
                f"{what} is too long: it has {count:,} tokens, and the model's limit is "
                f"{self.longest}. Shorten it, or set 'truncate' to true."
            )
        if not count:
            raise InputError(f"{what} has no tokens.")

    def _special_tokens(self) -> tuple[list[int], list[int]]:
        """Those before and those after every text."""
        try:
            around, word = self._encode("", None).ids, self._encode("a", None).ids
        except InputError as error:
            raise TaskError(str(error)) from error
        shared = (n for n, pair in enumerate(zip(around, word, strict=False)) if pair[0] != pair[1])
        before = next(shared, len(around))
        return around[:before], around[before:]


def check_count(texts: Sequence[object]) -> None:
    if not texts:
        raise InputError("there are no texts. Send at least one.")
    if len(texts) > MOST_TEXTS:
        raise TooLargeError(f"there are {len(texts):,} texts, and a call may have {MOST_TEXTS:,}.")


def check_pairs(query: str, texts: Sequence[object]) -> None:
    if len(query) * len(texts) > MOST_QUERY_CHARACTERS:
        raise TooLargeError(
            f"the query has {len(query):,} characters. With {len(texts):,} texts it may have "
            f"{MOST_QUERY_CHARACTERS // len(texts):,}."
        )


def _read_tokenizer(materials: Materials) -> CompiledTokenizer:
    if (path := materials.find(TOKENIZER_FILE)) is None:
        raise TaskError(f"the folder has no {TOKENIZER_FILE}.")
    try:
        return Tokenizer.from_str(materials.files.text(path, _LARGEST_TOKENIZER)).compile()
    except ValueError as error:
        raise TaskError(f"{TOKENIZER_FILE} cannot be read: {str(error)[:300]}.") from error
