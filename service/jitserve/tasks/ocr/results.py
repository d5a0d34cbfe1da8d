"""What `read` and `read_files` answer. Boxes are in the pixels of the upload, as it is shown."""

import base64
from dataclasses import asdict, dataclass, replace

import numpy as np
from PIL import Image

from jitserve.tasks.documents import Page
from jitserve.tasks.ocr.page import Found
from jitserve.tasks.vision import drawing
from jitserve_engines.tensors.signature import Array

Box = list[list[float]]
"""Four corners of x and y, clockwise from where the text starts at its top."""


@dataclass(frozen=True)
class Line:
    text: str
    box: Box
    score: float
    page: int


@dataclass(frozen=True)
class Word:
    text: str
    box: Box


@dataclass(frozen=True)
class DetailedLine(Line):
    turned: bool
    """Whether it is upside down on the upright page."""
    words: list[Word]


@dataclass(frozen=True)
class ReadPage:
    page: int
    width: int
    height: int
    angle: int
    """How far it must be turned anticlockwise, to the nearest 90 degrees."""
    lines: list[DetailedLine]
    image: str | None = None
    drawn: str | None = None
    """With its boxes. Both are JPEGs in base64."""


@dataclass(frozen=True)
class Settings:
    """As they were used. Without a limit, the size is chosen for each page."""

    page_orientation: bool
    line_orientation: bool
    limit_side_len: int | None
    limit_type: str | None
    thresh: float
    box_thresh: float
    unclip_ratio: float


@dataclass(frozen=True)
class File:
    kind: str | None
    """None if it was skipped."""
    settings: Settings
    pages: list[ReadPage]


def page_result(page: Page, found: list[Found], angle: float, word_boxes: bool) -> ReadPage:
    def shown(box: Array) -> Box:
        return list((box * page.scale).clip(0, page.size).round(1).tolist())

    def words(line: Found) -> list[Word]:
        starts, ends = line.box[[0, 0, 3, 3]], line.box[[1, 1, 2, 2]]
        return [
            Word(text, shown(starts + (ends - starts) * np.array([[start], [end], [end], [start]])))
            for text, start, end in line.reading.words
        ]

    lines = [
        DetailedLine(
            *(line.reading.text, shown(line.box), round(line.reading.score, 4), page.number),
            turned=line.corner >= 2,
            words=words(line) if word_boxes else [],
        )
        for line in found
    ]
    return ReadPage(page.number, *page.size, round(angle / 90) % 4 * 90, lines)


def with_pictures(result: ReadPage, page: Page) -> ReadPage:
    def encoded(image: Image.Image) -> str:
        return base64.b64encode(drawing.to_jpeg(image)).decode()

    drawn = drawing.draw(page, list(map(asdict, result.lines)))
    return replace(result, image=encoded(Image.fromarray(page.pixels)), drawn=encoded(drawn))
