"""Runs a detector over pixels of any size, in tiles that bound its memory."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from jitserve.tasks.documents.page import Size
from jitserve.tasks.ocr.forward import side_by_side
from jitserve_engines.tensors.signature import Array

STEP = 32
"""A detector takes sides that are multiples of this."""

_LARGEST = (1600, 704)
"""An ordinary page is two tiles, so that even a lone one keeps two cores busy."""
_CONTEXT = 32
"""What a tile sees beyond the part that it answers for."""


class _Span(NamedTuple):
    seen: slice
    kept: slice
    size: int
    """What is seen, with its padding."""


def in_tiles(detect: Callable[[Array], Array], pixels: Array, fixed: Size | None) -> Array:
    """The map of chances, of the pixels' size. `fixed` is the only size that `detect` takes."""
    height, width = pixels.shape[:2]
    chances = np.empty((height, width), np.float32)

    def fill(tile: tuple[_Span, _Span]) -> None:
        rows, columns = tile
        seen = pixels[rows.seen, columns.seen]
        below, right = rows.size - seen.shape[0], columns.size - seen.shape[1]
        found = detect(cv2.copyMakeBorder(seen, 0, below, 0, right, cv2.BORDER_REPLICATE))
        kept = chances[rows.kept, columns.kept]
        top, left = rows.kept.start - rows.seen.start, columns.kept.start - columns.seen.start
        kept[:] = found[top : top + kept.shape[0], left : left + kept.shape[1]]

    widest, tallest = fixed or _LARGEST
    spans = _spans(height, tallest, bool(fixed)), _spans(width, widest, bool(fixed))
    side_by_side(fill, list(itertools.product(*spans)))
    return chances


def _spans(length: int, largest: int, is_fixed: bool) -> list[_Span]:
    context = min(_CONTEXT, largest // 4)
    count = 1 if length <= largest else math.ceil(length / (largest - 2 * context))
    spans = []
    for start, stop in itertools.pairwise(length * n // count for n in range(count + 1)):
        seen = slice(max(0, start - context), min(length, stop + context))
        size = largest if is_fixed else math.ceil((seen.stop - seen.start) / STEP) * STEP
        spans.append(_Span(seen, slice(start, stop), size))
    return spans
