"""Geometry of boxes, each given as x1, y1, x2, y2."""

from collections.abc import Callable

import numpy as np

from jitserve_engines.tensors.signature import Array

CLASS, SCORE, BOX = 0, 1, slice(2, 6)
"""The columns of a detector's rows."""


def areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1))


def overlaps(first: Array, second: Array) -> Array:
    """The areas that they share. They broadcast."""
    start = np.maximum(first[..., :2], second[..., :2])
    return np.asarray((np.minimum(first[..., 2:], second[..., 2:]) - start).clip(0).prod(-1))


def clipped(points: Array, size: tuple[int, int]) -> Array:
    """Each row holds pairs of x and y."""
    return np.asarray(points.clip(0, np.tile(size, points.shape[-1] // 2)))


def suppress(boxes: Array, scores: Array, limit: Callable[[int, Array], Array | float]) -> Array:
    """Non-maximum suppression. Returns the positions of those that stay, best first.

    `limit` gives the IoU that a kept box allows the others.
    """
    waiting, kept = np.argsort(-scores, kind="stable"), []
    while len(waiting):
        best, others = waiting[0], waiting[1:]
        kept.append(best)
        shared = overlaps(boxes[best], boxes[others])
        union = areas(boxes[best]) + areas(boxes[others]) - shared
        waiting = others[shared <= limit(best, others) * union]
    return np.array(kept, int)
