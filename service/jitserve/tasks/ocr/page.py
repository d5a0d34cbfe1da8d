"""Reads one page: turns it upright, finds its lines, reads each and puts them in order.

The orientation models only suggest. The recogniser decides, since it scores text that is the wrong
way up far lower. So a page is also read right without them, and where they are wrong.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from jitserve.tasks.ocr.boxes import from_corner, heights, lengths, slant
from jitserve.tasks.ocr.decoding import Reading
from jitserve.tasks.ocr.forward import side_by_side
from jitserve.tasks.ocr.order import reading_order
from jitserve.tasks.ocr.pixels import cut_out, turned
from jitserve_engines.tensors.signature import Array

_TILT = 6
"""Degrees. The detector copes with less, and a page with more is straightened."""
_LONGEST_TO_STRAIGHTEN = 6
"""For its width. A longer page would grow many times over."""
_SAMPLE = 6
"""Lines that decide whether a page is upside down."""
_LINES_AT_ONCE = 256
_SURE, _DOUBTFUL = 0.9, 0.8
_CLEARLY_BETTER = 0.1
_TALL = 1.8
"""A box that is this much higher than long holds text on its side, unless it is one letter."""


class Found(NamedTuple):
    reading: Reading
    box: Array
    corner: int
    """Where it starts on the upright page, clockwise from the top left."""


@dataclass(frozen=True)
class PageReader:
    """Its callables run the parts. All pixels are RGB."""

    find: Callable[[Array], Array]
    read: Callable[[Sequence[Array]], list[Reading]]
    page_orientation: Callable[[Sequence[Array]], Array] | None = None
    """The chances that each must be turned anticlockwise by 0, 90, 180 and 270 degrees."""
    line_orientation: Callable[[Sequence[Array]], Array] | None = None
    """Likewise, by 0 and 180."""
    turns_page: bool = True
    turns_lines: bool = True

    def __call__(self, pixels: Array) -> tuple[list[Found], float]:
        """The lines, and the degrees by which the page was turned anticlockwise."""
        view = _View(self, pixels, self._suggested_angle(pixels))
        if angle := self._straightening(slant(view.boxes), pixels.shape[:2]):
            view = _View(self, pixels, view.angle + angle)
        if self.turns_page and view.is_upside_down():
            view = _View(self, pixels, view.angle + 180)
        found = [each for each in view.lines() if each.reading.text]
        upright = np.reshape([from_corner(each.box, -each.corner) for each in found], (-1, 4, 2))
        order = reading_order(upright, [each.reading.text for each in found])
        return [view.on_the_page(found[n]) for n in order], view.angle % 360

    def _suggested_angle(self, pixels: Array) -> float:
        if self.page_orientation is None:
            return 0
        (chances,) = self.page_orientation([pixels])
        return 90 * int(chances.argmax()) if chances.max() > _DOUBTFUL else 0

    def _straightening(self, degrees: float, sides: tuple[int, ...]) -> float:
        if abs(degrees) > 90 - _TILT:
            return 90 * self.turns_page  # Also the way that Chinese in columns is read.
        if max(sides) > _LONGEST_TO_STRAIGHTEN * min(sides):
            return 0
        return degrees if _TILT < abs(degrees) < (90 if self.turns_page else 45) else 0


class _View:
    """The page turned by one angle, with the boxes that are found so."""

    def __init__(self, reader: PageReader, pixels: Array, angle: float) -> None:
        self.angle = angle
        self._reader = reader
        self._pixels, self._back = turned(pixels, angle)
        self.boxes = reader.find(self._pixels)
        self._shapes = lengths(self.boxes) / heights(self.boxes)
        self._found: dict[int, Found] = {}

    def is_upside_down(self) -> bool:
        long = np.argsort(-self._shapes)[: max(1, np.count_nonzero(self._shapes > 3))]
        sample = long[:: max(1, len(long) // _SAMPLE)].tolist()
        found = self._read(sample, may_turn=True)
        if self._reader.turns_lines:
            self._found.update(found)
        turned_round = [n for n in sample if found[n].corner == 2]
        sure = [n for n in sample if found[n].corner == 0 and found[n].reading.score > _SURE]
        return bool(self._shapes[turned_round].sum() > self._shapes[sure].sum())

    def lines(self) -> list[Found]:
        unread = [n for n in range(len(self.boxes)) if n not in self._found]
        for start in range(0, len(unread), _LINES_AT_ONCE):
            some = unread[start : start + _LINES_AT_ONCE]
            self._found.update(self._read(some, self._reader.turns_lines))
        return list(self._found.values())

    def on_the_page(self, line: Found) -> Found:
        return line._replace(box=cv2.transform(line.box[None], self._back)[0])

    def _read(self, numbers: list[int], may_turn: bool) -> dict[int, Found]:
        """Each as it most likely stands, and in the other ways if that is in doubt."""
        ways = [(n, int(self._shapes[n] * _TALL < 1)) for n in numbers]
        crops = self._crops(ways)
        best = dict(zip(numbers, self._found_in(ways, crops), strict=True))
        scores = {n: line.reading.score for n, line in best.items()}
        doubtful = {n for n in numbers if scores[n] < _DOUBTFUL}
        if may_turn:
            cut = zip(numbers, crops, strict=True)
            doubtful |= self._seem_upside_down({n: crop for n, crop in cut if scores[n] < _SURE})
        ways = [
            (n, corner)
            for n in sorted(doubtful)
            for corner in self._other_corners(n, best[n].corner, may_turn)
        ]
        for (n, _), other in zip(ways, self._found_in(ways, self._crops(ways)), strict=True):
            if _is_better(other, best[n]):
                best[n] = other
        return best

    def _other_corners(self, number: int, tried: int, may_turn: bool) -> list[int]:
        shape = float(self._shapes[number])
        corners = [0] * (shape > 1 / 4) + [1] * (shape < 1 / 1.3)
        if may_turn:  # A digit or two would also be text upside down.
            corners += [2] * (shape > 1.3) + [3] * (shape < 1 / 1.3)
        return [corner for corner in corners if corner != tried]

    def _seem_upside_down(self, crops: dict[int, Array]) -> set[int]:
        if self._reader.line_orientation is None or not crops:
            return set()
        chances = self._reader.line_orientation(list(crops.values()))[:, 1]
        return {n for n, chance in zip(crops, chances, strict=True) if chance > 0.5}

    def _crops(self, ways: list[tuple[int, int]]) -> list[Array]:
        boxes = [from_corner(self.boxes[n], corner) for n, corner in ways]
        return side_by_side(partial(cut_out, self._pixels), boxes)

    def _found_in(self, ways: list[tuple[int, int]], crops: list[Array]) -> list[Found]:
        return [
            Found(reading, from_corner(self.boxes[n], corner), corner)
            for (n, corner), reading in zip(ways, self._reader.read(crops), strict=True)
        ]


def _is_better(other: Found, first: Found) -> bool:
    if other.corner == 0:
        return other.reading.score > first.reading.score
    is_likely = other.reading.score > max(_DOUBTFUL, first.reading.score + _CLEARLY_BETTER)
    # One letter that is read with confidence says nothing about a whole line.
    return is_likely and 2 * len(other.reading.text) > max(2, len(first.reading.text))
