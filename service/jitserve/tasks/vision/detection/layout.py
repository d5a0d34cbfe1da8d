"""PaddleX's rules for which boxes of a page stay, and how they grow."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from jitserve.tasks.documents.page import Size
from jitserve.tasks.sections import Section
from jitserve.tasks.vision.detection.boxes import (
    BOX,
    CLASS,
    SCORE,
    areas,
    clipped,
    overlaps,
    suppress,
)
from jitserve_engines.tensors.signature import Array

Mode = Literal["union", "large", "small"]
Ratios = tuple[float, float]

_IOU_IN_A_CLASS, _IOU_ACROSS_CLASSES = 0.6, 0.98
_WHOLE_PORTRAIT, _WHOLE_LANDSCAPE = 0.93, 0.82
_INSIDE = 0.9


class Layout(Section):
    layout_nms: bool = False
    layout_unclip_ratio: float | Ratios | dict[int, Ratios] = 1.0
    layout_merge_bboxes_mode: Mode | dict[int, Mode] = "union"

    def kept(self, rows: Array, labels: Sequence[str], size: Size) -> Array:
        """The positions of the rows that stay."""
        kept = _without_doubles(rows) if self.layout_nms else np.arange(len(rows))
        kept = kept[_without_whole_page(rows[kept], _class_of("image", labels), size)]
        return np.asarray(kept[self._merged(rows[kept], _class_of("formula", labels))])

    def grown(self, rows: Array) -> Array:
        """Their boxes."""
        ratio = self.layout_unclip_ratio
        if isinstance(ratio, dict):
            ratios = np.array([ratio.get(int(each), (1, 1)) for each in rows[:, CLASS]])
        else:
            ratios = np.broadcast_to(ratio, 2)
        start, end = np.hsplit(rows[:, BOX], 2)
        margin = (end - start) * (ratios.reshape(-1, 2) - 1) / 2
        return np.hstack([start - margin, end + margin])

    def _merged(self, rows: Array, formula: int) -> Array:
        modes, classes = self.layout_merge_bboxes_mode, rows[:, CLASS]
        stays = np.ones(len(rows), bool)
        if modes == "union":
            return stays
        inside = _inside(rows, formula)
        for number, mode in modes.items() if isinstance(modes, dict) else [(None, modes)]:
            applies = np.ones_like(stays) if number is None else classes == number
            if mode == "large":
                stays &= ~(inside & applies).any(1)
            elif mode == "small":
                pairs = inside & applies[:, None]
                stays &= ~pairs.any(0) | pairs.any(1)
        return stays


def _class_of(label: str, labels: Sequence[str]) -> int:
    return labels.index(label) if label in labels else -1


def _without_doubles(rows: Array) -> Array:
    def limit(best: int, others: Array) -> Array:
        same = rows[others, CLASS] == rows[best, CLASS]
        return np.where(same, _IOU_IN_A_CLASS, _IOU_ACROSS_CLASSES)

    return suppress(rows[:, BOX] + (0, 0, 1, 1), rows[:, SCORE], limit)  # Both edges count.


def _without_whole_page(rows: Array, image: int, size: Size) -> Array:
    most = (_WHOLE_LANDSCAPE if size[0] > size[1] else _WHOLE_PORTRAIT) * size[0] * size[1]
    stays = (rows[:, CLASS] != image) | (areas(clipped(rows[:, BOX], size)) <= most)
    return np.asarray(stays if stays.any() else ~stays)


def _inside(rows: Array, formula: int) -> Array:
    """Whether each lies in each other. A formula counts as inside only of another formula."""
    boxes, is_formula = rows[:, BOX], rows[:, CLASS] == formula
    own = areas(boxes)[:, None]
    inside = (overlaps(boxes[:, None], boxes) >= _INSIDE * own) & (own > 0)
    np.fill_diagonal(inside, False)
    return np.asarray(inside & (is_formula | ~is_formula[:, None]))
