"""Opens an upload, checks it against the limits, and decodes its pages as they are needed."""

import contextlib
import math
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from jitserve.tasks.documents.images import ImageFile
from jitserve.tasks.documents.page import Page, Size, check_pixels
from jitserve.tasks.documents.selection import select_pages
from jitserve_engines.errors import InputError

_FILE_NAME = re.compile(rb"[^\0\n]{1,1024}\.(png|jpe?g|pdf|tiff?|webp|bmp|gif|heic|avif)", re.I)


class _File(Protocol):
    kind: str
    count: int

    def stated_size(self, number: int) -> Size:
        """Without decoding."""

    def decode(self, number: int, enough_pixels: int) -> Page: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Document:
    """Any thread may use it."""

    _file: _File
    numbers: list[int]
    """Of the pages that were asked for."""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def kind(self) -> str:
        """`image`, `tiff` or `pdf`."""
        return self._file.kind

    @property
    def page_count(self) -> int:
        """Of the whole file."""
        return self._file.count

    def page(self, number: int, enough_pixels: int | None = None) -> Page:
        """Decode it. A large page is reduced, but not to fewer than about `enough_pixels`.

        Without those, it has the size that it states.
        """
        with self._lock:
            wanted = enough_pixels or math.prod(self._file.stated_size(number))
            return self._file.decode(number, wanted)


@contextlib.contextmanager
def open_document(data: bytes, pages: str | None = None) -> Iterator[Document]:
    """Raises `TooLargeError` before any decoding, and `InputError` here or for a damaged page."""
    with contextlib.closing(_open(data)) as file:
        numbers = select_pages(pages, file.count)
        for number in numbers:
            what = "the image" if file.kind == "image" else f"page {number}"
            check_pixels(file.stated_size(number), what)
        yield Document(file, numbers)


@contextlib.contextmanager
def open_image(
    data: bytes, pages: str | None = None, enough_pixels: int | None = None
) -> Iterator[Page]:
    """For a task that answers for one picture. Of several pages, `pages` must pick one."""
    with open_document(data, pages) as document:
        if len(document.numbers) > 1:
            raise InputError(
                f"this function takes one page, and got {len(document.numbers)}. "
                "Pick one, as in pages=0."
            )
        yield document.page(document.numbers[0], enough_pixels)


def _open(data: bytes) -> _File:
    if not data:
        raise InputError("the file is empty. Send an image or a PDF.")
    if _FILE_NAME.fullmatch(data):
        raise InputError("got a file's name or URL, expected its content. In curl: -F image=@FILE")
    if data.startswith(b"\x89PNG") and not data.startswith(b"\x89PNG\r\n") and len(data) > 8:
        raise InputError("the PNG was damaged by sending it as text. In curl: -F image=@FILE")
    # Readers allow some text before a PDF's header, but an image's comment may hold one too.
    before, header, _ = data[:1024].partition(b"%PDF-")
    if header and b"\0" not in before:
        from jitserve.tasks.documents.pdfs import PdfFile  # Most servers never see one.

        return PdfFile(data)
    return ImageFile(data)
