"""Uploads in each format that people have, and those that must be refused."""

import base64
import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pypdfium2
import pytest
from PIL import Image

from jitserve.tasks.documents import MAX_PAGES, open_document, open_image
from jitserve_engines.errors import InputError, TooLargeError


def picture():
    """White, with a black block in its top left corner."""
    image = Image.new("RGB", (96, 64), "white")
    image.paste("black", (0, 0, 48, 16))
    return image


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def pages_of(count, format):
    greys = [Image.new("L", (40, 20 + n), 10 * n) for n in range(count)]
    return saved(greys[0], format, save_all=True, append_images=greys[1:])


def read(data, pages=None, **options):
    with open_document(data, pages) as document:
        return [document.page(number, **options) for number in document.numbers]


def assert_is_picture(page):
    assert page.size == (96, 64)
    assert page.pixels.dtype == np.uint8
    assert np.abs(page.pixels - np.asarray(picture(), float)).mean() < 3


def sixteen_bits(white):
    return Image.fromarray((np.asarray(picture().convert("L")) // 255).astype(np.uint16) * white)


def black_on_clear():
    image = Image.new("RGBA", (96, 64))
    image.paste((0, 0, 0, 255), (0, 0, 48, 16))
    return image


VARIANTS = {
    **{each: (picture(), each, {}) for each in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "AVIF")},
    "CMYK JPEG": (picture().convert("CMYK"), "JPEG", {}),
    "progressive JPEG": (picture(), "JPEG", {"progressive": True}),
    "JPEG with damaged EXIF": (picture(), "JPEG", {"exif": b"Exif\0\0nonsense"}),
    "JPEG that mentions a PDF": (picture(), "JPEG", {"comment": b"%PDF-1.4"}),
    "palette PNG": (picture().convert("P"), "PNG", {}),
    "16-bit PNG": (sixteen_bits(65535), "PNG", {}),
    "12-bit scan": (sixteen_bits(4095), "TIFF", {}),
    "float TIFF": (picture().convert("F"), "TIFF", {}),
    "transparent PNG": (black_on_clear(), "PNG", {}),
    "transparent WebP": (black_on_clear(), "WEBP", {"lossless": True}),
    "transparent GIF": (black_on_clear(), "GIF", {}),
    "animation": (picture(), "GIF", {"save_all": True, "append_images": [picture().rotate(90)]}),
    "group 4 TIFF": (picture().convert("1"), "TIFF", {"compression": "group4"}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_gives_the_same_pixels(name):
    image, format, options = VARIANTS[name]
    (page,) = read(saved(image, format, **options))
    assert_is_picture(page)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "turn"), [(3, 180), (6, 90), (8, 270)])
def test_pixels_and_size_are_as_shown(format, orientation, turn):
    exif = Image.Exif()
    exif[0x112] = orientation
    (page,) = read(saved(picture().rotate(turn, expand=True), format, exif=exif))
    assert_is_picture(page)


def test_a_heic_photo_is_turned_once():
    (page,) = read(base64.b64decode(HEIC))
    assert_is_picture(page)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_reduced_page_keeps_the_size_of_the_upload(format):
    (page,) = read(saved(picture(), format), enough_pixels=24 * 16)
    assert (page.size, page.pixels.shape, page.scale.tolist()) == ((96, 64), (16, 24, 3), [4, 4])


def test_a_fax_gets_square_pixels():
    (page,) = read(saved(picture(), "TIFF", dpi=(200, 100)))
    assert (page.size, page.scale.tolist()) == ((96, 64), [1, 0.5])


def test_a_pdf_is_measured_at_144_dpi_as_it_is_shown():
    pdf = pypdfium2.PdfDocument(saved(picture().rotate(90, expand=True), "PDF", resolution=144))
    pdf[0].set_rotation(90)
    pdf.save(file := io.BytesIO())
    (page,) = read(file.getvalue(), enough_pixels=96 * 64)
    assert_is_picture(page)


@pytest.mark.parametrize("format", ["TIFF", "PDF"])
@pytest.mark.parametrize(
    ("pages", "numbers"),
    [(None, range(12)), ("", range(12)), ("3", [3]), (" 9- , 1 - 2,", [1, 2, 9, 10, 11])],
)
def test_pages_picks_ranges(format, pages, numbers):
    found = read(pages_of(12, format), pages)
    assert [(page.number, round(page.pixels[5, 5, 0] / 10)) for page in found] == [
        (n, n) for n in numbers
    ]


@pytest.mark.parametrize("pages", ["3", "2-1", "first", "-1", "1.5"])
def test_a_wrong_range_is_refused(pages):
    with pytest.raises(InputError, match="'pages'"):
        read(pages_of(3, "TIFF"), pages)


def test_a_task_for_one_picture_drops_no_page():
    with pytest.raises(InputError, match="one page, and got 2"), open_image(pages_of(2, "PDF")):
        pass


def test_pdfs_are_read_from_many_threads():
    data = pages_of(5, "PDF")
    with ThreadPoolExecutor(4) as threads:
        assert {len(pages) for pages in threads.map(read, [data] * 16)} == {5}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PDF"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_that_is_cut_off_is_refused(format, share):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8))
    more = {"save_all": True, "append_images": [noise] * 2} if format in ("TIFF", "PDF") else {}
    data = saved(noise, format, **more)
    with pytest.raises(InputError, match="cut off"):
        read(data[: int(len(data) * share)])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"hello", "not an image"),
        ("scans/页 1.JPG".encode(), "a file's name"),
        (saved(Image.new("RGB", (8, 8)), "PNG").replace(b"\r\n", b""), "as text"),
    ],
)
def test_what_is_no_image_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        read(data)


def test_a_pdf_with_a_password_is_refused():
    key = "<" + "00" * 32 + ">"
    lock = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -1 /O {key} /U {key} >> /Root"
    with pytest.raises(InputError, match="needs a password"):
        read(pages_of(1, "PDF").replace(b"/Root", lock.encode()))


@pytest.mark.parametrize("side", [16_000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(side):
    data = saved(picture(), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(TooLargeError, match="250,000,000"):
        read(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_too_many_pages_are_refused_but_can_be_read_in_parts():
    pdf = pypdfium2.PdfDocument.new()
    for _ in range(MAX_PAGES + 1):
        pdf.new_page(10, 10)
    pdf.save(file := io.BytesIO())
    with pytest.raises(TooLargeError, match="501 pages"):
        read(file.getvalue())
    assert [page.number for page in read(file.getvalue(), "499-9999")] == [499, 500]


# The picture, stored on its side as a phone does. pi-heif cannot write one.
HEIC = """
AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAA
ADRpbG9jAAAAAERAAAIAAQAAAAABxQABAAAAAAAAAPIAAgAAAAACtwABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAA
AAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAA
kAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBhZbq
SSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAYAAAABBw
aXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEAAQAAAR5t
ZGF0AAAA7igBrwngIYU0pd4/xLzyzwbe//+Dqkv/FWbcIIoRdkVW7B+gzGpSpKnHb20P0/Oezavl4FoFd33flTzIS4y7fmqN+HFo
iKgNV83OTtn+wh7SD953k9N4LNp/cEPbz5JGaMKKSQ8gF0AFU0xlMEvPFEChABMQoKpzR82Wl7Fk7f1QWyhER2sTrpr7LSUfNUTi
aQREpIDYGvKM5hfhPf6G7YSEwW5ZNx/lFcSv1QOJPTfOVQh3DLFnBy4iwc0oOrFWUrQYPkwIMVuzWJ/2EYWHFVzMWvRyGqr3Fish
E+N5tRQKVmxx7zWvYI+6tTXQUIAAAAAGRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAYAAAAAAAA=
"""
