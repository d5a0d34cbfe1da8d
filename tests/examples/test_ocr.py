"""examples/ocr, set up as its README says."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.pages import accuracy, draw, encoded, sentences, turned
from tests.published import published
from tests.service.functions.folders import result, route
from tests.serving import Server

SET_UP = Path(__file__).parents[2] / "examples" / "ocr" / "set_up.py"
LINES = sentences(4, seed=100, most_words=5)


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    models = tmp_path_factory.mktemp("ocr")
    subprocess.run(
        [sys.executable, SET_UP, published("ppocrv4_det").parents[1], models], check=True
    )
    with Server(models, "--allow-python") as server:
        yield lambda image: server.post(route("ocr.read"), files={"image": image})


def page(**options):
    return draw(LINES, width=560, **options)


def on_its_side():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encoded(turned(page(), 90), "JPEG", exif=exif)


PAGES = {
    "plain": lambda: encoded(page()),
    "grey": lambda: encoded(page(mode="L"), "JPEG"),
    "16-bit": lambda: encoded(Image.fromarray(np.uint16(page(mode="L", ink=60)) * 257)),
    "clear": lambda: encoded(page(mode="RGBA", paper=(0, 0, 0, 0))),
    "white on clear": lambda: encoded(page(mode="RGBA", ink="white", paper=(255, 255, 255, 0))),
    "EXIF": on_its_side,
    "tilted": lambda: encoded(turned(page(), -12)),
    "upside down": lambda: encoded(turned(page(), 180)),
    "small print": lambda: encoded(draw(LINES, size=13, width=1500, height=1500)),
}


@pytest.mark.parametrize("kind", PAGES)
def test_a_page_is_read_in_order(upload, kind):
    lines = result(upload(PAGES[kind]()))
    assert accuracy(LINES, [line["text"] for line in lines]) >= 0.98
    assert all(0.5 <= line["score"] <= 1 for line in lines)


@pytest.mark.parametrize("kind", ["plain", "EXIF"])
def test_a_box_surrounds_its_line_on_the_upright_page(upload, kind):
    rows, columns = np.nonzero(np.asarray(draw(LINES[:1], mode="L")) < 128)
    left, right, top, bottom = columns.min(), columns.max(), rows.min(), rows.max()
    corners = [[left, top], [right, top], [right, bottom], [left, bottom]]
    np.testing.assert_allclose(result(upload(PAGES[kind]()))[0]["box"], corners, atol=10)


@pytest.mark.parametrize("size", [(640, 480), (1, 1), (9000, 2)])
def test_a_blank_page_has_no_lines(upload, size):
    assert result(upload(encoded(Image.new("RGB", size, "white")))) == []


def test_what_is_not_an_image_or_is_too_large_is_a_400(upload):
    for data in (b"", b"some text", encoded(page())[:2000], encoded(page(), "BMP")):
        reply = upload(data)
        assert (reply.status_code, "PNG or JPEG" in reply.text) == (400, True)
    for side in (7000, 14_000):
        reply = upload(encoded(Image.new("1", (side, side))))
        assert (reply.status_code, "40,000,000 pixels" in reply.text) == (400, True)
