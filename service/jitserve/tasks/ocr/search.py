"""Finds every line on a page while showing the detector as few pixels as it can.

The page is searched once, at a size that suits ordinary print. Only the places with smaller print
are searched again, enlarged, and a page with nothing but large print is searched again, reduced.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from jitserve.tasks.ocr.boxes import Thresholds, boxes_in, heights, lengths
from jitserve.tasks.ocr.forward import side_by_side
from jitserve.tasks.ocr.pixels import paper_of, scaled
from jitserve_engines.tensors.signature import Array

_FIRST_PIXELS = 500_000
_LONGEST_SHAPE = 3
"""A page that is longer than this for its width counts as several, like a long receipt."""
_SMALL_PRINT = 13
"""The height of a box in the detector's pixels, below which it starts to make mistakes."""
_LARGE_PRINT, _USUAL_PRINT = 48, 32
"""Above the first, it cuts lines into words whose boxes overlap."""
_LARGEST_FIRST_SCALE, _LARGEST_SCALE = 1.5, 2.0
_MOST_PIXELS = 24_000_000
"""Of one look."""
_MOST_PIXELS_ON_A_HUNCH = 4_000_000
"""Of one that only ink calls for, which may be no text."""
_MARGIN = 16
"""Of paper around all that the detector sees, since it misses text that touches the edge."""
_CONTRAST = 24
_LINE_IN_ITS_BOX = 3.5
"""A box is at most so many times as high as the letters of its one line."""

Place = tuple[slice, slice]
"""Rows and columns."""
_EVERYWHERE = slice(None), slice(None)


@dataclass(frozen=True)
class Search:
    chances: Callable[[Array], Array]
    """The detector's map, for pixels of any size."""
    thresholds: Thresholds

    def boxes(self, pixels: Array) -> Array:
        short, long = sorted(pixels.shape[:2])
        scale = math.sqrt(_FIRST_PIXELS / (short * min(long, _LONGEST_SHAPE * short)))
        most = math.sqrt(_MOST_PIXELS / ((short + 4 * _MARGIN) * long))
        scale = min(scale, most, _LARGEST_FIRST_SCALE)
        return self._from_further(pixels, self._closer_and_closer(pixels, scale), scale)

    def boxes_at(self, pixels: Array, scale: float) -> Array:
        """In one pass, which leaves out the blank margins."""
        small, back = scaled(pixels, scale)
        left, top, width, height = cv2.boundingRect(_edges(small, np.ones((3, 3)), _CONTRAST // 3))
        if not width:
            return np.zeros((0, 4, 2))
        inked = small[top : top + height, left : left + width]
        margin, paper = _MARGIN, paper_of(inked)
        padded = cv2.copyMakeBorder(
            inked, margin, margin, margin, margin, cv2.BORDER_CONSTANT, value=paper
        )
        boxes, _ = boxes_in(self.chances(padded), self.thresholds)
        return np.asarray((boxes - _MARGIN + (left, top)) * back)

    def _closer_and_closer(self, pixels: Array, scale: float) -> Array:
        (boxes,), ink = self._look(pixels, [_EVERYWHERE], scale)
        while (closer := min(2 * scale, _LARGEST_SCALE)) > 1.3 * scale:
            places = _with_small_print(pixels.shape, boxes, ink, scale)
            if not places or _area(places) * closer**2 > _MOST_PIXELS:
                break
            found, ink = self._look(pixels, places, closer)
            for place, finer in zip(places, found, strict=True):
                origin = place[1].start, place[0].start
                boxes = _merged(boxes, finer + origin, place, pixels.shape, scale)
            scale = closer
        return boxes

    def _look(self, pixels: Array, places: list[Place], scale: float) -> tuple[list[Array], Array]:
        """The boxes in each place, and the page's small ink. None of them waits for another."""
        jobs = [partial(_small_ink, pixels, scale)]
        jobs += [partial(self.boxes_at, pixels[place], scale) for place in places]
        ink, *found = side_by_side(operator.call, jobs)
        return found, ink

    def _from_further(self, pixels: Array, boxes: Array, scale: float) -> Array:
        """The new boxes count only if they hold all the old ones, and are no paragraphs."""
        sizes = np.minimum(lengths(boxes), heights(boxes))
        if len(boxes) < 2 or np.median(sizes) * scale < _LARGE_PRINT:
            return boxes
        wider = self.boxes_at(pixels, _USUAL_PRINT / float(np.median(sizes)))
        if not 0 < len(wider) < len(boxes) or _covered(boxes, wider, scale).min() < 0.7:
            return boxes
        are_lines = np.minimum(lengths(wider), heights(wider)).max() < 1.5 * sizes.max()
        return wider if are_lines else boxes


def _with_small_print(
    shape: tuple[int, ...], boxes: Array, ink: Array, scale: float
) -> list[Place]:
    is_small = np.minimum(lengths(boxes), heights(boxes)) * scale < _SMALL_PRINT
    small = boxes[is_small & (lengths(boxes) > 1.5 * heights(boxes))]
    if scale < 1:
        suspects = np.concatenate([small, _unexplained(ink, boxes, shape, scale)])
        places = _around(suspects, shape, scale)
        if _area(places) * (2 * scale) ** 2 < _MOST_PIXELS_ON_A_HUNCH:
            return places
    return _around(small, shape, scale)


def _small_ink(pixels: Array, scale: float) -> Array:
    """Boxes around what looks like print that is too small for the detector, if it is reduced."""
    if scale >= 1:
        return np.zeros((0, 4, 2))
    closer, back = scaled(pixels, min(1, 4 * scale))
    strokes = _edges(closer, np.ones((1, 2)), _CONTRAST)  # Rules have none that stand upright.
    words = cv2.morphologyEx(strokes, cv2.MORPH_CLOSE, np.ones((1, 7), np.uint8))
    outlines = cv2.findContours(words, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    tallest = _SMALL_PRINT / (scale * back[1])
    found = [
        [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]
        for x, y, width, height in map(cv2.boundingRect, outlines)
        if 5 <= height < min(tallest, width / 4)
        and strokes[y : y + height, x : x + width].mean() > 0.3
    ]
    return np.asarray(np.reshape(found, (-1, 4, 2)) * back)


def _unexplained(ink: Array, boxes: Array, shape: tuple[int, ...], scale: float) -> Array:
    """That in which the detector sees nothing, or takes a whole paragraph for one line."""
    box_heights = np.zeros([int(side * scale) + 1 for side in shape[:2]], np.float32)
    for box, height in zip(boxes * scale, np.minimum(lengths(boxes), heights(boxes)), strict=True):
        cv2.fillConvexPoly(box_heights, box.round().astype(np.int32), (height,))
    x, y = (ink.mean(1) * scale).astype(int).T
    around = box_heights[y, x]
    return np.asarray(ink[(around == 0) | (around >= _LINE_IN_ITS_BOX * heights(ink))])


def _edges(pixels: Array, across: Array, contrast: int) -> Array:
    """Where the brightness changes by more than `contrast` within that neighbourhood."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    change = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, across.astype(np.uint8))
    return cv2.threshold(change, contrast, 1, cv2.THRESH_BINARY)[1]


def _around(boxes: Array, shape: tuple[int, ...], scale: float) -> list[Place]:
    """Rectangles that do not overlap, and hold the boxes with room to spare."""
    cell = _MARGIN / scale
    grid = np.zeros((math.ceil(shape[0] / cell), math.ceil(shape[1] / cell)), np.uint8)
    wanted = [cv2.boundingRect(box) for box in (boxes / cell).astype(np.float32)]
    wanted = [(x - 3, y - 1, width + 6, height + 2) for x, y, width, height in wanted]
    count = -1
    while len(wanted) != count:
        count = len(wanted)
        for rectangle in wanted:
            cv2.rectangle(grid, rectangle, (1,), cv2.FILLED)
        outlines = cv2.findContours(grid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        wanted = list(map(cv2.boundingRect, outlines))

    def span(start: int, size: int, limit: int) -> slice:
        return slice(int(start * cell), min(limit, math.ceil((start + size) * cell)))

    return [(span(y, h, shape[0]), span(x, w, shape[1])) for x, y, w, h in wanted]


def _area(places: list[Place]) -> int:
    return sum((rows.stop - rows.start) * (each.stop - each.start) for rows, each in places)


def _merged(
    boxes: Array, finer: Array, place: Place, shape: tuple[int, ...], scale: float
) -> Array:
    """The finer boxes replace those that lie within the place. Others may be cut off by it."""
    rows, columns = place
    low = np.array([columns.start or -np.inf, rows.start or -np.inf])
    high = np.array([columns.stop, rows.stop], float)
    high[high >= shape[1::-1]] = np.inf
    is_within = ((boxes >= low) & (boxes <= high)).all((1, 2))
    finer = finer[_covered(finer, boxes[~is_within], scale) < 0.5]
    is_replaced = is_within & (_covered(boxes, finer, scale) > 0.3)
    return np.concatenate([boxes[~is_replaced], finer])


def _covered(boxes: Array, others: Array, scale: float) -> Array:
    """For each box, the share of its middle line that lies within any of the others."""
    if not len(boxes) or not len(others):
        return np.zeros(len(boxes))
    start, end = boxes[:, [0, 3]].mean(1), boxes[:, [1, 2]].mean(1)
    points = np.linspace(start, end, 18, axis=1)[:, 1:-1]
    origin = others.min((0, 1)) - 1 / scale
    size = ((others.max((0, 1)) - origin) * scale).astype(int) + 3
    mask = np.zeros(size[::-1], np.uint8)
    for other in ((others - origin) * scale).round().astype(np.int32):
        cv2.fillConvexPoly(mask, other, (1,))
    x, y = np.moveaxis(((points - origin) * scale).round().astype(int).clip(0, size - 1), -1, 0)
    return np.asarray(mask[y, x].mean(1))
