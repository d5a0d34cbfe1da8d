"""PDFs, through PDFium."""

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import pypdfium2 as pdfium

from jitserve.tasks.documents.page import Page, Size, check_pixels
from jitserve_engines.errors import InputError
from jitserve_engines.runtime import ledger

_PIXELS_A_POINT = 2
"""A page's size and boxes are given at 144 dpi, as PaddleX gives them."""
_FINEST = 1.5
"""Pages are drawn up to this much finer than that, for the sake of small print."""

_DAMAGED = "the PDF is cut off or damaged. Send the whole file."
_LOCKED = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)

_lock = threading.Lock()


class PdfFile:
    kind = "pdf"

    def __init__(self, data: bytes) -> None:
        # PDFium would mend a file that is cut off, and draw the lost pages blank.
        end = data.rfind(b"%%EOF")
        if end < 0 or data.find(b" obj", end) >= 0:
            raise InputError(_DAMAGED)
        with _using_pdfium():
            self._pdf = pdfium.PdfDocument(data)
            self._pdf.init_forms()  # Else what was typed into a form is not drawn.
            self.count = len(self._pdf)

    def stated_size(self, number: int) -> Size:
        with _using_pdfium():
            width, height = self._pdf.get_page_size(number)
        return math.ceil(width * _PIXELS_A_POINT), math.ceil(height * _PIXELS_A_POINT)

    def decode(self, number: int, enough_pixels: int) -> Page:
        width, height = size = self.stated_size(number)
        zoom = min(_FINEST, math.sqrt(enough_pixels / (width * height)))
        pictures = self._picture_pixels(number)
        nbytes = round(7 * width * height * zoom**2) + 4 * pictures
        with ledger.reserve(nbytes, "drawing the page"), self._page(number) as page:
            bitmap = page.render(_PIXELS_A_POINT * zoom, rev_byteorder=True)
            with contextlib.closing(bitmap):
                return Page(number, np.array(bitmap.to_numpy()[..., :3]), size)

    def close(self) -> None:
        with _using_pdfium():
            self._pdf.close()

    def _picture_pixels(self, number: int) -> int:
        """Of all that the page holds, which PDFium decodes whole."""
        with self._page(number) as page:
            pictures = page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE])
            sizes: list[Size] = [picture.get_px_size() for picture in pictures]
        for size in sizes:
            check_pixels(size, f"a picture on page {number}")
        return sum(width * height for width, height in set(sizes))

    @contextlib.contextmanager
    def _page(self, number: int) -> Iterator[Any]:
        with _using_pdfium(), contextlib.closing(self._pdf[number]) as page:
            yield page


@contextlib.contextmanager
def _using_pdfium() -> Iterator[None]:
    """It allows one thread at a time, even for different files. So all is closed in here too,
    and nothing is left to the garbage collector."""
    try:
        with _lock:
            yield
    except pdfium.PdfiumError as error:
        if error.err_code in _LOCKED:
            raise InputError("the PDF needs a password. Send a copy without one.") from error
        raise InputError(_DAMAGED) from error
