"""Boxes around lines of text, and how they come from a detector's map of chances.

A box is four corners of x and y, clockwise from where its text starts at the top. Several are one
array of [count, 4, 2].
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from jitserve_engines.tensors.signature import Array

_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2
_THINNEST = 3


@dataclass(frozen=True)
class Thresholds:
    """With PaddleOCR's names."""

    thresh: float
    """A pixel with a higher chance is text."""
    box_thresh: float
    """A box with a lower mean chance is dropped."""
    unclip_ratio: float
    """The map marks a shrunken core of each line. This is how far that is grown again."""
    use_dilation: bool = False
    score_mode: str = "fast"
    """`fast` takes the mean over the rectangle, and `slow` over the outline within it."""


def boxes_in(chances: Array, thresholds: Thresholds) -> tuple[Array, list[float]]:
    """However many there are, with their scores. Each starts at its top left."""
    is_text: Array = (chances > thresholds.thresh).view(np.uint8)
    if thresholds.use_dilation:
        is_text = cv2.dilate(is_text, np.ones((2, 2), np.uint8))
    boxes, scores = [], []
    for outline in cv2.findContours(is_text, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        centre, (width, height), angle = rectangle = cv2.minAreaRect(outline)
        if min(width, height) < _THINNEST:
            continue
        area = outline if thresholds.score_mode == "slow" else cv2.boxPoints(rectangle)
        score = _mean_within(chances, area.astype(np.int32))
        grown = thresholds.unclip_ratio * width * height / (width + height)
        if score >= thresholds.box_thresh and min(width, height) + grown >= _THINNEST + 2:
            boxes.append(_corners(np.array(centre), width + grown, height + grown, angle))
            scores.append(score)
    return np.reshape(boxes, (-1, 4, 2)), scores


def lengths(boxes: Array) -> Array:
    return np.asarray(np.linalg.norm(boxes[..., 1, :] - boxes[..., 0, :], axis=-1))


def heights(boxes: Array) -> Array:
    return np.asarray(np.linalg.norm(boxes[..., 3, :] - boxes[..., 0, :], axis=-1))


def from_corner(boxes: Array, corner: int) -> Array:
    """For text that starts at another corner: 1 runs down the page, and 2 is upside down."""
    return np.roll(boxes, -corner, axis=-2)


def slant(boxes: Array) -> float:
    """The degrees, clockwise and within 90 either way, at which most of the text runs."""
    is_tall = heights(boxes) > lengths(boxes)
    lying = np.where(is_tall[:, None, None], from_corner(boxes, 1), boxes)
    x, y = (lying[:, 1] - lying[:, 0]).T
    # A letter or two have no direction. Doubled angles make opposite directions agree.
    angles, weights = 2 * np.arctan2(y, x), (lengths(lying) - 2 * heights(lying)).clip(0)
    if not weights.any():
        return 0.0
    votes = weights * np.exp(1j * angles)
    agreeing = votes[np.cos(angles - np.angle(votes.sum())) > 0.7]
    return math.degrees(np.angle(agreeing.sum())) / 2


def rotation(degrees: float) -> Array:
    """Multiply rows of x and y by it to turn them clockwise, as y points down."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]]).round(12)


def _corners(centre: Array, width: float, height: float, angle: float) -> Array:
    turns = round(angle / 90)
    size = (height, width) if turns % 2 else (width, height)
    return np.asarray((_CORNERS * size) @ rotation(angle - 90 * turns) + centre)


def _mean_within(chances: Array, outline: Array) -> float:
    x, y, width, height = cv2.boundingRect(outline)
    left, top = max(0, x), max(0, y)
    around = chances[top : y + height, left : x + width]
    mask = np.zeros(around.shape, np.uint8)
    cv2.fillPoly(mask, [outline], (1,), offset=(-left, -top))
    return float(cv2.mean(around, mask)[0])
