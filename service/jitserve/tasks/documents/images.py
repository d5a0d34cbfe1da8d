"""Image files, through Pillow."""

import contextlib
import io
import itertools
import math
from collections.abc import Iterator

import numpy as np
import pi_heif
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from jitserve.tasks.documents.colours import as_shown
from jitserve.tasks.documents.page import MAX_PIXELS, Page, Pixels, Size
from jitserve_engines.errors import Error, InputError, TooLargeError
from jitserve_engines.runtime import ledger

MAX_TIFF_PAGES = 2000
"""A TIFF does not state how many it has, so they must be counted one by one."""

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF")
_DECODERS_COPIES = {"WEBP": 3, "AVIF": 2, "HEIF": 2, "TIFF": 1}
_MOST_OPENING_READS, _MOST_READS = 200_000, 2_000_000
_MOST_EXIF_BLOCKS = 256  # Pillow joins a JPEG's in quadratic time.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. From 5 on, they swap width and height."""

pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


class ImageFile:
    """Only a TIFF has pages. Of an animation, or a phone's set of pictures, the main one counts."""

    def __init__(self, data: bytes) -> None:
        if data.startswith(b"\xff\xd8") and data.count(b"Exif\0\0") > _MOST_EXIF_BLOCKS:
            raise _too_many_parts()
        self._data = data
        with self._opened() as image:
            if isinstance(image, TiffImagePlugin.TiffImageFile):
                self.kind, self._frames = "tiff", _tiff_pages(image)
            else:
                self.kind, self._frames = "image", [(image.tell(), image.size)]
        self.count = len(self._frames)

    def stated_size(self, number: int) -> Size:
        return self._frames[number][1]

    def decode(self, number: int, enough_pixels: int) -> Page:
        frame, size = self._frames[number]
        with self._opened() as image:
            image.seek(frame)
            factor = _reduction(size, enough_pixels)
            image.draft(None, (max(1, size[0] // factor), max(1, size[1] // factor)))
            with ledger.reserve(_peak_bytes(image, size, enough_pixels), "decoding the image"):
                image.load()
                orientation = _orientation(image)
                pixels = _pixels_of(image, orientation, enough_pixels)
        return Page(number, pixels, size[::-1] if orientation in range(5, 9) else size)

    def close(self) -> None:
        """Nothing stays open, so that no page's pixels outlive it."""

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Image.Image]:
        with _refusing_damage():
            image = Image.open(file := _Rationed(self._data), formats=_FORMATS)
            file.reads_left = _MOST_READS
            with contextlib.closing(image):
                yield image


class _Rationed(io.BytesIO):
    """Pillow spends Python's time and memory on each part of a file, however small."""

    reads_left = _MOST_OPENING_READS

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads_left -= 1
        if self.reads_left < 0:
            raise _too_many_parts()
        return super().read(size)


def _too_many_parts() -> TooLargeError:
    return TooLargeError("the image file has far more parts than a picture needs. Save it again.")


def _pixels_of(image: Image.Image, orientation: int, enough_pixels: int) -> Pixels:
    shown = as_shown(image)
    if (factor := _reduction(shown.size, enough_pixels)) > 1:  # Only a JPEG has drafts.
        shown = shown.reduce(factor)
    if image.format == "TIFF":
        shown = _with_square_pixels(shown, *image.info.get("dpi", (1, 1)))
    if orientation in _TURNS:
        shown = shown.transpose(_TURNS[orientation])
    return np.asarray(shown if shown.mode == "RGB" else shown.convert("RGB"))


def _peak_bytes(image: Image.Image, stated: Size, enough_pixels: int) -> int:
    """Pillow keeps 4 bytes for a pixel in colour, and each step makes a copy."""
    decoded = math.prod(image.size)
    is_plain = image.mode in ("1", "L", "RGB") and not image.has_transparency_data
    copies = 1 + 3 * (not is_plain) + _DECODERS_COPIES.get(image.format or "", 0)
    depth = 1 if is_plain and image.mode != "RGB" else 4
    coefficients = 6 * math.prod(stated) if image.info.get("progressive") else 0
    result = decoded // _reduction(image.size, enough_pixels) ** 2
    return decoded * depth * copies + coefficients + 10 * result


def _reduction(size: Size, enough_pixels: int) -> int:
    return max(1, math.isqrt(size[0] * size[1] // enough_pixels))


def _orientation(image: Image.Image) -> int:
    """Ask once it is loaded: a PNG's may follow its pixels, and loading applies a TIFF's."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a photo whose EXIF is damaged.
        return 1


def _with_square_pixels(image: Image.Image, across: float, down: float) -> Image.Image:
    """A fax has half as many dots to the inch down the page as across it."""
    if not 1.5 * down < across < 2.5 * down:
        return image
    return image.resize((image.width, round(image.height * across / down)))


def _tiff_pages(image: TiffImagePlugin.TiffImageFile) -> list[tuple[int, Size]]:
    pages = []
    for frame in itertools.count():
        try:
            image.seek(frame)
        except EOFError:
            break
        if frame == MAX_TIFF_PAGES:
            raise TooLargeError(f"the TIFF has more than {MAX_TIFF_PAGES:,} pages. Split it.")
        is_thumbnail = image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1
        if frame == 0 or not is_thumbnail:
            pages.append((frame, image.size))
    return pages


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooLargeError(
            f"the image has more than {MAX_PIXELS:,} pixels. Send a smaller one."
        ) from None
    except UnidentifiedImageError as error:
        raise InputError(
            "the file is not an image or a PDF, or is cut off. "
            "Send a whole JPEG, PNG, WebP, BMP, GIF, HEIC, AVIF, TIFF or PDF."
        ) from error
    except Exception as error:  # Decoders raise many kinds.
        raise InputError("the image is cut off or damaged. Send the whole file.") from error
