"""Reads a document's pages in order, with two under way at a time."""

import math
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from jitserve.functions.context import Context
from jitserve.functions.errors import ended
from jitserve.scheduling.running import thread_pool
from jitserve.tasks.documents import Document, Page
from jitserve.tasks.ocr.boxes import heights
from jitserve.tasks.ocr.page import Found, PageReader
from jitserve.tasks.ocr.results import ReadPage, page_result, with_pictures

_PAGES_AT_ONCE = 2
"""One is decoded and searched while the other's lines are read."""
_ENOUGH_PIXELS = 8_000_000
_ENOUGH_FOR_SMALL_PRINT = 40_000_000
_SMALL_PRINT = 15
"""The height of a box in decoded pixels, below which more of them would be read better."""


@dataclass(frozen=True)
class Job:
    context: Context
    reader: PageReader
    min_score: float
    word_boxes: bool = False
    draw: bool = False

    def pages(self, document: Document) -> Generator[ReadPage, None, None]:
        """Each as soon as it and those before it are read. Few are read ahead of their taker."""
        started: deque[Future[ReadPage]] = deque()
        with thread_pool(_PAGES_AT_ONCE, "ocr-page") as threads:
            try:
                for number in document.numbers:
                    started.append(threads.submit(self._read, document, number))
                    if len(started) > 2 * _PAGES_AT_ONCE:
                        yield started.popleft().result()
                while started:
                    yield started.popleft().result()
            finally:
                threads.shutdown(cancel_futures=True)

    def _read(self, document: Document, number: int) -> ReadPage:
        if not self.context.seconds_left:  # A blank page makes no call that would say so.
            raise ended()
        page = document.page(number, _ENOUGH_PIXELS)
        found, angle = self.reader(page.pixels)
        if _is_reduced_too_far(page, found):
            page = document.page(number, _ENOUGH_FOR_SMALL_PRINT)
            found, angle = self.reader(page.pixels)
        kept = [line for line in found if line.reading.score >= self.min_score]
        result = page_result(page, kept, angle, self.word_boxes)
        return with_pictures(result, page) if self.draw else result


def _is_reduced_too_far(page: Page, found: list[Found]) -> bool:
    if math.prod(page.pixels.shape[:2]) >= math.prod(page.size):
        return False
    return not found or bool(
        np.percentile([heights(line.box) for line in found], 25) < _SMALL_PRINT
    )
