"""PP-OCR as one function: an image in, lines of text out."""

from typing import Annotated

from pydantic import BaseModel, Field

import jitserve

from .detection import find_boxes, reading_order
from .images import open_image
from .recognition import read_lines


class Line(BaseModel):
    text: str
    box: list[tuple[float, float]] = Field(
        description="Four corners in pixels, clockwise from where the text starts at its top."
    )
    score: float = Field(description="The mean confidence in its characters, from 0 to 1.")


@jitserve.function
def read(
    image: bytes, context: jitserve.Context, min_score: Annotated[float, Field(ge=0, le=1)] = 0.5
) -> list[Line]:
    """Find and read the lines of text in a PNG or JPEG, and return them in reading order."""
    pixels = open_image(image)
    found = read_lines(context, pixels, find_boxes(context, pixels))
    found = [line for line in found if line.text and line.score >= min_score]
    return [
        Line(text=found[n].text, box=found[n].box.round(1).tolist(), score=round(found[n].score, 4))
        for n in reading_order([line.box for line in found])
    ]
