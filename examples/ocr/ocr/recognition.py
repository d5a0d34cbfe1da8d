"""Cuts out each box, turns it the right way up, and reads it."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import jitserve

ORIENTATION = "ocr_orientation.forward"
RECOGNIZER = "ocr_recognizer.forward"

# Class 0 is the blank between characters, and the last is the space.
_LETTERS = (Path(__file__).parent / "alphabet.txt").read_text("utf-8").rstrip("\n").split("\n")
ALPHABET = ["", *_LETTERS, " "]

_HEIGHT = 48
_STEP = 8  # The columns of a line for each step of the recogniser's output.
_ORIENTATION_WIDTH = 192
_WIDTH_STEP = 32  # Lines of one padded width can share a batch.
_WIDEST = 4096
_LINES_AT_ONCE = 32  # The recogniser's output is megabytes a line.
_UPSIDE_DOWN = 0.9
_DOUBTFUL = 0.85
_LIKELY_SPACE, _POSSIBLE_SPACE = 0.2, 0.005
_WORD_GAP = 0.28  # As a share of the print's height.


class Reading(NamedTuple):
    text: str
    score: float
    box: np.ndarray


class _Strip(NamedTuple):
    planes: np.ndarray
    box: np.ndarray

    def turned(self) -> "_Strip":
        return _Strip(self.planes[:, ::-1, ::-1], np.roll(self.box, 2, axis=0))


def read_lines(
    context: jitserve.Context, pixels: np.ndarray, boxes: list[np.ndarray]
) -> list[Reading]:
    readings = []
    for start in range(0, len(boxes), _LINES_AT_ONCE):
        strips = [_cut(pixels, box) for box in boxes[start : start + _LINES_AT_ONCE]]
        readings += _read_either_way(context, _upright(context, strips))
    limits = pixels.shape[1::-1]
    return [each._replace(box=each.box.clip(0, limits)) for each in readings]


def _cut(pixels: np.ndarray, box: np.ndarray) -> _Strip:
    length, height = np.linalg.norm(box[[1, 3]] - box[0], axis=1)
    width = int(np.clip(round(_HEIGHT * length / height), 8, _WIDEST))
    zoom = max(1, round(height / _HEIGHT))  # Warping alone would skip pixels of large print.
    size = np.array([width, _HEIGHT]) * zoom
    corners = np.float32([[0, 0], [size[0], 0], [0, size[1]]])
    matrix = cv2.getAffineTransform(np.float32(box[[0, 1, 3]]), corners)
    strip = cv2.warpAffine(pixels, matrix, size.tolist(), borderMode=cv2.BORDER_REPLICATE)
    strip = cv2.resize(strip, (width, _HEIGHT), interpolation=cv2.INTER_AREA)
    if np.median(strip[::4, ::4]) < strip.mean():  # Dark print on a light page is read best.
        strip = 255 - strip
    return _Strip(strip.transpose(2, 0, 1) / np.float32(127.5) - 1, box)


def _padded(planes: np.ndarray, width: int) -> np.ndarray:
    batch = np.zeros((1, 3, _HEIGHT, width), np.float32)
    batch[0, :, :, : planes.shape[2]] = planes[:, :, :width]
    return batch


def _upright(context: jitserve.Context, strips: list[_Strip]) -> list[_Strip]:
    starts = [_padded(strip.planes, _ORIENTATION_WIDTH) for strip in strips]
    answers = context.call_many(ORIENTATION, starts)
    return [
        strip.turned() if chances[0, 1] > _UPSIDE_DOWN else strip
        for strip, (chances,) in zip(strips, answers, strict=True)
    ]


def _read_either_way(context: jitserve.Context, strips: list[_Strip]) -> list[Reading]:
    """The orientation model is sometimes wrong, which shows as a low score."""
    readings = _read(context, strips)
    doubtful = [n for n, reading in enumerate(readings) if reading.score < _DOUBTFUL]
    others = _read(context, [strips[n].turned() for n in doubtful])
    for n, other in zip(doubtful, others, strict=True):
        if other.score > readings[n].score:
            readings[n] = other
    return readings


def _read(context: jitserve.Context, strips: list[_Strip]) -> list[Reading]:
    widths = [-(-strip.planes.shape[2] // _WIDTH_STEP) * _WIDTH_STEP for strip in strips]
    lines = [_padded(strip.planes, width) for strip, width in zip(strips, widths, strict=True)]
    answers = context.call_many(RECOGNIZER, lines)
    return [_decode(chances[0], strip) for strip, (chances,) in zip(strips, answers, strict=True)]


def _decode(chances: np.ndarray, strip: _Strip) -> Reading:
    """Takes the likeliest class of each step, then drops repeats and blanks."""
    if chances.shape[1] != len(ALPHABET):
        raise ValueError(f"alphabet.txt needs {chances.shape[1] - 2} lines for this recogniser")
    classes = chances.argmax(1)
    steps = np.flatnonzero((classes != 0) & (np.diff(classes, prepend=0) != 0))
    letters = [ALPHABET[n] for n in classes[steps]]
    text = "".join(letters[:1])
    for n in range(1, len(steps)):
        pair = letters[n - 1] + letters[n]
        if pair.isascii() and " " not in pair and _is_space(chances, strip, *steps[n - 1 : n + 1]):
            text += " "
        text += letters[n]
    score = float(chances[steps, classes[steps]].mean()) if len(steps) else 0.0
    return Reading(text.strip(), score, strip.box)


def _is_space(chances: np.ndarray, strip: _Strip, first: int, last: int) -> bool:
    """Trained mostly on Chinese, the recogniser often ranks a real space below the blank.

    So a space that it thinks possible between two steps counts, if the print has a gap there.
    """
    chance = chances[first : last + 1, -1].max()
    if not _POSSIBLE_SPACE < chance < _LIKELY_SPACE:
        return chance >= _LIKELY_SPACE
    grey = strip.planes.mean(0)
    ink = grey < (np.median(grey) + grey.min()) / 2
    between = ink[:, first * _STEP + _STEP // 2 : last * _STEP + _STEP // 2].any(0)
    widest = np.diff(np.flatnonzero([True, *between, True])).max() - 1
    return widest > _WORD_GAP * ink.any(1).sum()
