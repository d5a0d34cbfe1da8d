"""Turns a recogniser's chances, one row for each step along a line, into text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from jitserve_engines.tensors.signature import Array

_CLASSES_OF_OLDER_CHINESE = 6625
"""Those of PP-OCRv2 to v4 for Chinese, which drop spaces. Newer ones lose by the remedy."""
_LIKELY_SPACE, _POSSIBLE_SPACE = 0.1, 0.005
_NARROW_GAP, _WORD_GAP = 0.15, 0.28
"""What each of those needs, as a share of the print's height."""
_RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
_LEFT_TO_RIGHT_RUN = re.compile(r"[A-Za-z\d](?:[A-Za-z\d :*./%+,-]*[A-Za-z\d%])?|.", re.DOTALL)


class Steps(NamedTuple):
    """All that is kept of the chances, which are megabytes a line."""

    classes: Array
    chances: Array
    """Of those classes."""
    spaces: Array
    """The chances of the last class."""

    @classmethod
    def of(cls, chances: Array) -> Self:
        classes = chances.argmax(1)
        return cls(classes, chances[np.arange(len(classes)), classes], chances[:, -1].copy())

    def joined(self, later: "Steps", start: int) -> "Steps":
        """With a window that begins at step `start`. They meet where they agree best."""
        shared = self.classes[start : start + len(later.classes)]
        agreement = (shared == later.classes[: len(shared)]) * np.bartlett(len(shared))
        seam = int(np.convolve(agreement, np.ones(3), "same").argmax())
        pairs = zip(self, later, strict=True)
        return Steps(*(np.concatenate([own[: start + seam], its[seam:]]) for own, its in pairs))


class Word(NamedTuple):
    text: str
    start: float
    end: float
    """As shares of the line's length."""


@dataclass(frozen=True)
class Reading:
    letters: Sequence[str]
    """From left to right."""
    places: Sequence[float]
    """The middle of each, as a share of the line's length."""
    score: float
    """The mean chance of its letters, or 0 without any."""

    @property
    def text(self) -> str:
        return _as_written("".join(self.letters).strip())

    @property
    def words(self) -> list[Word]:
        """Runs of letters between spaces. A Chinese character is one by itself."""
        runs: list[list[int]] = []
        for n, letter in enumerate(self.letters):
            if letter.isspace():
                continue
            if not runs or runs[-1][-1] != n - 1 or is_wide(letter) or is_wide(self.letters[n - 1]):
                runs.append([])
            runs[-1].append(n)
        half = float(np.median(np.diff(self.places))) / 2 if len(self.places) > 1 else 1
        return [
            Word(
                _as_written("".join(self.letters[n] for n in run)),
                max(0, self.places[run[0]] - half),
                min(1, self.places[run[-1]] + half),
            )
            for run in runs
        ]


def is_wide(letter: str) -> bool:
    return unicodedata.east_asian_width(letter[0]) in "WF"


def decode(steps: Steps, classes: Sequence[str], strip: Array, columns_a_step: float) -> Reading:
    """Drops repeats and blanks."""
    kept = np.flatnonzero((steps.classes != 0) & (np.diff(steps.classes, prepend=0) != 0))
    columns = (kept + 0.5) * columns_a_step
    letters: list[str] = []
    places: list[float] = []
    for n, step in enumerate(kept):
        letter = classes[steps.classes[step]]
        if n and len(classes) == _CLASSES_OF_OLDER_CHINESE and _may_be_parted(letters[-1], letter):
            chance = steps.spaces[kept[n - 1] : step + 1].max()
            if _is_space(chance, strip, int(columns[n - 1]), int(columns[n])):
                letters.append(" ")
                places.append(columns[n - 1 : n + 1].mean() / strip.shape[1])
        letters.append(letter)
        places.append(columns[n] / strip.shape[1])
    return Reading(letters, places, float(steps.chances[kept].mean()) if letters else 0.0)


def _may_be_parted(first: str, second: str) -> bool:
    return (first + second).isascii() and " " not in (first, second)


def _is_space(chance: float, strip: Array, start: int, end: int) -> bool:
    """Trained mostly on Chinese, such a recogniser often ranks a real space below the blank.

    So a space that it thinks possible between two columns counts, if the print has a gap there.
    """
    if chance <= _POSSIBLE_SPACE:
        return False
    grey = strip[..., 1].astype(np.float32)
    contrast = np.abs(grey - np.median(grey))
    ink = contrast > contrast.max() / 2
    widest = np.diff(np.flatnonzero([True, *ink[:, start:end].any(0), True])).max() - 1
    needed = _NARROW_GAP if chance >= _LIKELY_SPACE else _WORD_GAP
    return bool(widest >= needed * ink.any(1).sum())


def _as_written(seen: str) -> str:
    """Arabic and Hebrew are seen from their end, but for the numbers and Latin words in them."""
    if _RIGHT_TO_LEFT.search(seen) is None:
        return seen
    return "".join(reversed(_LEFT_TO_RIGHT_RUN.findall(seen)))
