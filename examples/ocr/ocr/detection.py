"""Finds the boxes of text lines. A box is four corners, clockwise from its top left."""

import math

import cv2
import numpy as np

import jitserve

DETECTOR = "ocr_detector.forward"

FIRST_PIXELS = 800_000
"""The size at which a page is searched first. One with small print is searched again, larger."""
MOST_PIXELS = 4_000_000
LONGEST_SIDE = 4000
SMALL_PRINT = 14  # The height of a box, in the detector's pixels.
MOST_LINES = 1000

_MARGIN = 16  # Text that touches the edge is missed.
_STEP = 32
_MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None] * 255
_DEVIATION = np.float32([0.229, 0.224, 0.225])[:, None, None] * 255
_TEXT_PIXEL, _TEXT_BOX = 0.3, 0.5
_GROWTH = 1.6  # The detector marks a shrunken core of each line.
_UPRIGHT_RATIO = 1.8  # A box that is taller than this for its width holds text on its side.


def find_boxes(context: jitserve.Context, pixels: np.ndarray) -> list[np.ndarray]:
    height, width = pixels.shape[:2]

    def scale_for(area: int, most: float) -> float:
        return min(most, math.sqrt(area / (height * width)), LONGEST_SIDE / max(height, width))

    scale = scale_for(FIRST_PIXELS, 1)
    boxes = _search(context, pixels, scale)
    heights = [np.linalg.norm(box[3] - box[0]) * scale for box in boxes]
    larger = scale_for(MOST_PIXELS, 2 * scale if boxes else 1)
    if larger > 1.2 * scale and (not boxes or np.percentile(heights, 20) < SMALL_PRINT):
        return _search(context, pixels, larger)
    return boxes


def reading_order(boxes: list[np.ndarray]) -> list[int]:
    """Row by row, as seen with the page turned so that most of its text is upright."""
    if not boxes:
        return []
    corners = np.array(boxes)
    along = (corners[:, 1] - corners[:, 0]).sum(0)
    x, y = corners.mean(1).T
    angle = math.atan2(along[1], along[0])
    across = x * math.cos(angle) + y * math.sin(angle)
    down = y * math.cos(angle) - x * math.sin(angle)
    heights = np.linalg.norm(corners[:, 3] - corners[:, 0], axis=1)
    rows: list[list[int]] = []
    for n in np.argsort(down).tolist():
        if rows and down[n] - down[rows[-1][0]] < min(heights[n], heights[rows[-1][0]]) / 2:
            rows[-1].append(n)
        else:
            rows.append([n])
    return [n for row in rows for n in sorted(row, key=across.__getitem__)]


def _search(context: jitserve.Context, pixels: np.ndarray, scale: float) -> list[np.ndarray]:
    whole = np.array(pixels.shape[1::-1])
    size = np.maximum(1, np.round(whole * scale)).astype(int)
    method = cv2.INTER_AREA if scale < 0.6 else cv2.INTER_LINEAR
    scaled = cv2.resize(pixels, size.tolist(), interpolation=method)
    right, bottom = (_MARGIN + -size % _STEP).tolist()
    paper = np.median(scaled[::8, ::8], axis=(0, 1)).tolist()
    padded = cv2.copyMakeBorder(
        scaled, _MARGIN, bottom, _MARGIN, right, cv2.BORDER_CONSTANT, value=paper
    )
    planes = padded.transpose(2, 0, 1).astype(np.float32, order="C")
    planes -= _MEAN
    planes /= _DEVIATION
    (chances,) = context.call(DETECTOR, planes[None])
    return [(box - _MARGIN) * (whole / size) for box in _boxes_in(chances[0, 0])]


def _boxes_in(chances: np.ndarray) -> list[np.ndarray]:
    is_text = cv2.dilate((chances > _TEXT_PIXEL).view(np.uint8), np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(is_text, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    boxes = []
    for contour in sorted(contours, key=cv2.contourArea, reverse=True)[:MOST_LINES]:
        centre, (width, height), angle = cv2.minAreaRect(contour)
        if min(width, height) < 3 or _mean_within(chances, contour) < _TEXT_BOX:
            continue
        grown = _GROWTH * width * height / (width + height)
        boxes.append(_corners(centre, width + grown, height + grown, angle))
    return boxes


def _mean_within(chances: np.ndarray, contour: np.ndarray) -> float:
    x, y, width, height = cv2.boundingRect(contour)
    mask = np.zeros((height, width), np.uint8)
    cv2.fillPoly(mask, [contour], 1, offset=(-x, -y))
    return cv2.mean(chances[y : y + height, x : x + width], mask)[0]


def _corners(centre: tuple[float, float], width: float, height: float, angle: float) -> np.ndarray:
    turns = round(angle / 90)
    angle -= 90 * turns
    if turns % 2:
        width, height = height, width
    if height > _UPRIGHT_RATIO * width:
        width, height, angle = height, width, angle + 90
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    upright = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (width / 2, height / 2)
    return upright @ np.array([[cos, sin], [-sin, cos]]) + centre
