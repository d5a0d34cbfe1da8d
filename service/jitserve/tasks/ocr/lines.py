"""Reads strips of pixels that hold one line each.

A strip is padded only to the next step of width, and by its own width alone. So little is computed
in vain, and its text never depends on what else is being read.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from jitserve.tasks.ocr.decoding import Reading, Steps, decode
from jitserve.tasks.ocr.forward import Forward, side_by_side
from jitserve.tasks.ocr.pixels import resized
from jitserve_engines.tensors.signature import Array

_WIDTH_STEP = 16
_NARROWEST = 48
_WIDEST = 1600
"""A longer line is read in windows that overlap."""
_OVERLAP = 192
_LONGEST = 200_000
"""Over 4,000 letters. Only a sliver of an image is longer for its height."""
_BATCH_COLUMNS = 640
"""Narrow strips of one width share a call up to this. More gains nothing on a CPU."""
_NORMALISED = np.arange(256, dtype=np.float32) / np.float32(127.5) - 1


class _Window(NamedTuple):
    strip: int
    start: int
    width: int
    """With its padding."""


@dataclass(frozen=True)
class Recognizer:
    classes: Sequence[str]
    """The text of each: nothing for the blank, then the alphabet, and usually a space."""
    height: int
    fixed_width: int | None = None
    takes_batches: bool = True
    is_bgr: bool = True

    def read(
        self, forward: Forward, lines: Sequence[Array], narrowest: int = _NARROWEST
    ) -> list[Reading]:
        """From the RGB pixels of upright lines, which are padded to at least `narrowest`."""
        strips = list(map(self._strip_of, lines))
        windows = [
            window
            for number, strip in enumerate(strips)
            for window in self._windows(number, strip.shape[1], narrowest)
        ]

        def run(batch: list[_Window]) -> list[Steps]:
            return list(map(Steps.of, forward(self._tensor(batch, strips))))

        batches = self._batches(windows)
        found = dict(
            zip(
                itertools.chain(*batches), itertools.chain(*side_by_side(run, batches)), strict=True
            )
        )
        readings = []
        for number, group in itertools.groupby(windows, lambda window: window.strip):
            first, *others = group
            steps = found[first]
            columns_a_step = first.width / len(steps.classes)
            for window in others:
                steps = steps.joined(found[window], round(window.start / columns_a_step))
            readings.append(decode(steps, self.classes, strips[number], columns_a_step))
        return readings

    def _strip_of(self, line: Array) -> Array:
        width = math.ceil(self.height * line.shape[1] / line.shape[0])
        return resized(line, min(width, _LONGEST), self.height)

    def _windows(self, strip: int, width: int, narrowest: int) -> list[_Window]:
        widest = self.fixed_width or _WIDEST
        overlap = min(_OVERLAP, widest // 3)
        count = max(1, math.ceil((width - overlap) / (widest - overlap - _WIDTH_STEP)))
        stride = _stepped((width - overlap) / count)
        padded = self.fixed_width or max(narrowest, _stepped(min(width, stride + overlap)))
        return [_Window(strip, n * stride, padded) for n in range(count)]

    def _batches(self, windows: list[_Window]) -> list[list[_Window]]:
        """The largest come first, so that the cores finish together."""
        batches = []
        by_width = sorted(windows, key=lambda window: -window.width)
        for width, group in itertools.groupby(by_width, lambda window: window.width):
            alike, rows = list(group), max(1, self.takes_batches * _BATCH_COLUMNS // width)
            batches += [alike[start : start + rows] for start in range(0, len(alike), rows)]
        return sorted(batches, key=lambda batch: -len(batch) * batch[0].width)

    def _tensor(self, batch: list[_Window], strips: Sequence[Array]) -> Array:
        tensor = np.zeros((len(batch), 3, self.height, batch[0].width), np.float32)
        for row, (strip, start, width) in zip(tensor, batch, strict=True):
            planes = cv2.split(strips[strip][:, start : start + width])  # None beyond its end.
            for channel, plane in zip(row[:: -1 if self.is_bgr else 1], planes, strict=False):
                channel[:, : plane.shape[1]] = cv2.LUT(plane, _NORMALISED)
        return tensor


def _stepped(width: float) -> int:
    return math.ceil(width / _WIDTH_STEP) * _WIDTH_STEP
