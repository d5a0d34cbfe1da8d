"""PP-OCRv4 as it is published, with no yml, behind a real server."""

import base64
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.pages import accuracy, draw, encoded, sentences, turned
from tests.published import published
from tests.service.functions.folders import post, result, route
from tests.service.streams.reading import END, reading
from tests.serving import Server

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples" / "receipts"
DETECTOR, RECOGNIZER = "ch_PP-OCRv4_det_infer", "ch_PP-OCRv4_rec_infer"
LINES = sentences(3, seed=100, most_words=4)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    shutil.copytree(published("ppocrv4_det").parent, models, dirs_exist_ok=True)
    shutil.copy(published("ppocr_alphabet"), models)
    with Server(models, EXAMPLE, "--allow-python", "--workers", 1) as running:
        yield running


def upload(server, file, name="ocr.read", **fields):
    return server.post(route(name), files={"image": file}, data=fields)


def texts(reply):
    return [line["text"] for line in result(reply)]


def page(lines=LINES, **options):
    return draw(lines, **{"width": 440, **options})


def on_its_side():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encoded(turned(page(), 90), "JPEG", exif=exif)


def with_a_line_upside_down():
    image = page()
    image.paste(image.crop((0, 76, 440, 119)).rotate(180), (0, 76))
    return image


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


PAGES = {
    "plain": page,
    "upside down": lambda: turned(page(), 180),
    "small print": lambda: page(size=13, width=2400, height=3000),
    "sideways": lambda: turned(page(), 90),
    "sideways the other way": lambda: turned(page(), 270),
    "tilted": lambda: turned(page(), -25),
    "one line upside down": with_a_line_upside_down,
    "light on dark": lambda: page(ink="white", paper="navy"),
    "long receipt": lambda: page(height=15_000),
}


@pytest.mark.parametrize("kind", [*list(PAGES)[:3], *map(slow, list(PAGES)[3:])])
def test_a_page_is_read_in_order(server, kind):
    assert accuracy(LINES, texts(upload(server, encoded(PAGES[kind]())))) >= 0.97


@pytest.mark.parametrize("kind", ["EXIF", slow("upside down"), slow("large")])
def test_a_box_surrounds_its_line_in_the_upload_as_it_is_shown(server, kind):
    rows, columns = np.nonzero(np.asarray(page(LINES[:1], mode="L")) < 128)
    left, right, top, bottom = columns.min(), columns.max(), rows.min(), rows.max()
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    size, zoom = np.array(page().size), 20 if kind == "large" else 1
    if kind == "upside down":
        file, corners = encoded(turned(page(), 180)), size - corners
    else:
        file = on_its_side() if kind == "EXIF" else encoded(page().resize(size * zoom), "JPEG")
    first = result(upload(server, file))[0]
    assert first.keys() == {"text", "box", "score", "page"}
    np.testing.assert_allclose(np.divide(first["box"], zoom), corners, atol=10)


def test_lines_of_large_print_are_not_cut_into_words(server):
    lines = ["Total due 12.50", "Thank you for coming"]
    assert texts(upload(server, encoded(draw(lines, 72, 1000)))) == lines


def test_a_very_long_line_is_read_whole(server):
    line = " ".join(sentences(12, seed=3))
    assert accuracy([line], texts(upload(server, encoded(draw([line], 20, 4000))))) >= 0.98


def test_pages_past_the_tenth_are_read_and_can_be_picked(server):
    blank = Image.new("RGB", (60, 60), "white")
    pages = [blank] * 10 + [page(["eleven"]), page(["twelve"])]
    pdf = encoded(blank, "PDF", save_all=True, append_images=pages, resolution=144)
    found = result(upload(server, pdf))
    assert [(line["page"], line["text"]) for line in found] == [(11, "eleven"), (12, "twelve")]
    assert result(upload(server, pdf, pages="12")) == found[1:]
    assert result(post(server, "ocr.read", image=base64.b64encode(pdf).decode(), pages=3)) == []
    with reading(server, "ocr.read", image=base64.b64encode(pdf).decode(), pages="6-") as events:
        assert list(events) == [[]] * 5 + [found[:1], found[1:], END]


@pytest.mark.parametrize("size", [(640, 480), (1, 1), (9000, 2)])
def test_a_blank_page_has_no_lines(server, size):
    assert result(upload(server, encoded(Image.new("RGB", size, "white")))) == []


def test_what_is_no_image_is_a_400(server):
    reply = upload(server, b"some text")
    assert (reply.status_code, "not an image" in reply.text) == (400, True)


def test_the_detector_and_the_recogniser_each_predict(server):
    boxes = result(upload(server, encoded(page()), f"{DETECTOR}.predict"))
    assert len(boxes) == len(LINES)
    (left, top), _, (right, bottom), _ = boxes[0]["box"]
    line = encoded(page().crop((left, top, right, bottom)))
    assert (
        accuracy(LINES[:1], [result(upload(server, line, f"{RECOGNIZER}.predict"))["text"]]) > 0.9
    )


def test_read_files_gives_words_pictures_and_the_angle(server):
    files = [encoded(turned(page(LINES[:1]), 270)), b"no image"]
    options = {"skip_unreadable": True, "word_boxes": True, "draw": True}
    images = [base64.b64encode(each).decode() for each in files]
    read, skipped = result(post(server, "ocr.read_files", images=images, **options))
    (found,) = read["pages"]
    assert (skipped["kind"], read["kind"], found["angle"]) == (None, "image", 90)
    words = found["lines"][0]["words"]
    assert [word["text"] for word in words] == LINES[0].split()
    assert np.all(np.diff([word["box"][0][1] for word in words]) > 0)
    drawn = Image.open(io.BytesIO(base64.b64decode(found["drawn"])))
    assert drawn.size == (found["width"], found["height"])


def test_the_example_finds_a_receipts_fields(server):
    reply = upload(server, (EXAMPLE / "receipt.png").read_bytes(), "receipts.fields")
    assert result(reply) == {"shop": "CORNER BAKERY", "date": "2026-03-14", "total": 12.7}
