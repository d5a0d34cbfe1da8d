"""Draws an image task's result on its image, for `jitserve predict` and PaddleX's routes."""

import colorsys
import contextlib
import functools
import io
import threading
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jitserve.tasks.documents.page import Page
from jitserve.tasks.vision.marks import Mark, marks_of, mask_in
from jitserve_engines.runtime import ledger
from jitserve_engines.tensors.signature import Array

DRAWN_PIXELS = 8_000_000
"""Enough for a drawing, so a larger page may be decoded at a smaller size."""

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
Rgb = tuple[int, int, int]

# The usual ones of Linux, Windows and macOS, those with Chinese first.
_FONT_FILES = (
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc"),
    *("msyh.ttc", "Arial Unicode.ttf", "DejaVuSans.ttf"),
)
_NO_CHARACTER = "\U0010ffff"
_LONGEST_CAPTION = 80
_GOLDEN_TURN = 0.381966  # Hues this far apart stay distinct for longest.

_font_lock = threading.Lock()


def draw(page: Page, result: Any) -> Image.Image:
    """`result` is as JSON has it."""
    marks, ids = marks_of(result), mask_in(result)
    with ledger.reserve(4 * page.pixels.nbytes, "drawing the result"):
        pixels = np.array(page.pixels)
        if ids is not None:
            palette = np.array([_colour(number) for number in range(int(ids.max()) + 1)], np.uint8)
            cv2.addWeighted(pixels, 0.5, palette[_resized(ids, pixels)], 0.5, 0, dst=pixels)
        for mark in marks:
            _tint(pixels, mark, page.scale)
        image = Image.fromarray(pixels)
    with _font_lock:  # A font is for one thread at a time.
        _annotate(image, marks, page.scale)
    return image


def to_jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return file.getvalue()


def _colour(number: int) -> Rgb:
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.9, 0.75)
    return round(255 * red), round(255 * green), round(255 * blue)


def _resized(mask: Array, like: Array) -> Array:
    return cv2.resize(mask, like.shape[1::-1], interpolation=cv2.INTER_NEAREST)


def _tint(pixels: Array, mark: Mark, scale: Array) -> None:
    if mark.mask is None or mark.outline is None:
        return
    left, top = (mark.outline.min(0).clip(0) / scale).astype(int)
    width, height = np.ceil(mark.mask.shape[::-1] / scale).astype(int)
    if (part := pixels[top : top + height, left : left + width]).size:
        inside = _resized(mark.mask.view(np.uint8), part).view(bool)
        part[inside] = part[inside] // 2 + np.array(_colour(mark.number), np.uint8) // 2


def _annotate(image: Image.Image, marks: list[Mark], scale: Array) -> None:
    pen, height = ImageDraw.Draw(image), _caption_height(image, marks, scale)
    font, legend_top = _font(height), 0.0
    for mark in marks:
        if mark.outline is not None:
            corners = [(x, y) for x, y in (mark.outline / scale).tolist()]
            pen.line([*corners, corners[0]], _colour(mark.number), max(2, height // 8), "curve")
    for mark in (mark for mark in marks if mark.name):
        caption = _caption(mark, font)
        _, _, width, depth = pen.textbbox((2, 1), caption, font)
        if mark.outline is None:
            left, top, legend_top = 0.0, legend_top, legend_top + depth + 2
        else:
            left, top = mark.outline.min(0) / scale
            left, top = max(0, min(left, image.width - width)), max(0, top - depth - 1)
        pen.rectangle((left, top, left + width + 1, top + depth + 1), _colour(mark.number))
        pen.text((left + 2, top + 1), caption, "white", font)


def _caption_height(image: Image.Image, marks: list[Mark], scale: Array) -> int:
    """Above lines of text, captions are small enough to leave most of the print visible."""
    lines = [mark.outline / scale for mark in marks if mark.is_text and mark.outline is not None]
    depths = [np.hypot(*np.diff(corners, axis=0).T).min() for corners in lines]
    half_a_line = int(np.median(depths)) // 2 if depths else image.height
    return max(10, min(min(image.size) // 40, half_a_line))


def _caption(mark: Mark, font: Font) -> str:
    """A name that the font cannot write gives way to its number."""
    name = " ".join(mark.name.split())[:_LONGEST_CAPTION]
    missing = _glyph(_NO_CHARACTER, font)
    if any(_glyph(letter, font) == missing for letter in set(name) - {" "}):
        name = f"#{mark.number}"
    return name if mark.score is None or mark.is_text else f"{name} {mark.score:.2f}"


@functools.lru_cache(maxsize=4096)
def _glyph(letter: str, font: Font) -> bytes:
    return bytes(font.getmask(letter))


@functools.lru_cache(maxsize=8)
def _font(height: int) -> Font:
    for name in _FONT_FILES:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, height)
    return ImageFont.load_default(height)
