"""Scales, turns and cuts a page's pixels."""

import cv2
import numpy as np

from jitserve.tasks.ocr.boxes import heights, lengths, rotation
from jitserve_engines.runtime import ledger
from jitserve_engines.tensors.signature import Array

_LINE_HEIGHT = 48
_QUARTER_TURNS = {
    90: cv2.ROTATE_90_COUNTERCLOCKWISE,
    180: cv2.ROTATE_180,
    270: cv2.ROTATE_90_CLOCKWISE,
}


def resized(pixels: Array, width: float, height: float) -> Array:
    """It loses no thin strokes, as plain bilinear would, and is far quicker than averaging."""
    size = max(1, round(width)), max(1, round(height))
    while pixels.shape[1] >= 2 * size[0] and pixels.shape[0] >= 2 * size[1]:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return pixels if size == pixels.shape[1::-1] else cv2.resize(pixels, size)


def scaled(pixels: Array, scale: float) -> tuple[Array, Array]:
    """With the factors that lead from its x and y back to those of `pixels`."""
    result = resized(pixels, pixels.shape[1] * scale, pixels.shape[0] * scale)
    return result, np.divide(pixels.shape[1::-1], result.shape[1::-1])


def paper_of(pixels: Array) -> list[float]:
    """The commonest colour, roughly."""
    rows, columns = (max(1, side // 32) for side in pixels.shape[:2])
    return list(map(float, np.median(pixels[::rows, ::columns], axis=(0, 1))))


def turned(pixels: Array, degrees: float) -> tuple[Array, Array]:
    """Anticlockwise, with the matrix that `cv2.transform` needs to lead points back."""
    height, width = pixels.shape[:2]
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]]) @ rotation(-degrees)
    back = np.column_stack([rotation(-degrees), corners.min(0) @ rotation(degrees)])
    if degrees % 360 == 0:
        return pixels, back
    size = np.ptp(corners, axis=0).round().astype(int).tolist()
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    with ledger.reserve(3 * size[0] * size[1], "turning the page"):
        if degrees % 90 == 0:
            return cv2.rotate(pixels, _QUARTER_TURNS[round(degrees) % 360]), back
        return cv2.warpAffine(pixels, back, size, flags=flags, borderValue=paper_of(pixels)), back


def cut_out(pixels: Array, box: Array) -> Array:
    """What is in the box, upright. Small print is enlarged at once, which blurs it least."""
    zoom = max(1, _LINE_HEIGHT / heights(box))
    width, height = (max(1, round(float(zoom * side))) for side in (lengths(box), heights(box)))
    across, down = (box[1] - box[0]) / width, (box[3] - box[0]) / height
    # OpenCV 4 warps no image with a side above 32,767, as a long receipt has.
    last = np.subtract(pixels.shape[1::-1], 1)
    low, high = (np.clip(each, 0, last).astype(int) for each in (box.min(0) - 3, box.max(0) + 3))
    around = pixels[low[1] : high[1] + 1, low[0] : high[0] + 1]
    matrix = np.column_stack([across, down, box[0] - low + (across + down - 1) / 2])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        around, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
