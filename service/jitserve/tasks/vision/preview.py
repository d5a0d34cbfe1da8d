"""The function `preview` of every task that reads images, for clients that draw its results."""

from dataclasses import dataclass
from typing import Annotated

from PIL import Image
from pydantic import Field

from jitserve.tasks.documents import open_document
from jitserve.tasks.vision.drawing import to_jpeg
from jitserve.tasks.vision.steps import Upload

_LONGEST_SIDE = 2000


@dataclass(frozen=True)
class Preview:
    page_count: int
    width: int
    height: int
    """Of the page, in the pixels that boxes refer to. The JPEG may have another size."""
    image: bytes


def preview(
    image: Upload, page: Annotated[int, Field(ge=0, description="Counted from 0")] = 0
) -> Preview:
    """One page of an image, a TIFF or a PDF as a JPEG, turned as the task sees it."""
    with open_document(image, str(page)) as document:
        decoded = document.page(page, _LONGEST_SIDE**2 // 2)
        picture = Image.fromarray(decoded.pixels)
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return Preview(document.page_count, *decoded.size, to_jpeg(picture))
