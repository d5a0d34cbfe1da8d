"""OCR's own logic, around layers that are plain functions of their pixels."""

import numpy as np
import pytest

from jitserve.tasks.ocr.boxes import Thresholds, boxes_in, rotation, slant
from jitserve.tasks.ocr.lines import Recognizer
from jitserve.tasks.ocr.order import reading_order
from jitserve.tasks.ocr.pixels import turned
from jitserve.tasks.ocr.search import Search
from jitserve.tasks.ocr.tiles import in_tiles

THRESHOLDS = Thresholds(0.3, 0.5, 1.5)
PROSE = "and so the text runs on"


def box(x, y, length=200, height=20):
    return [[x, y], [x + length, y], [x + length, y + height], [x, y + height]]


def column(x, rows, top=100, text=PROSE, length=200):
    return [(box(x, top + 24 * n, length), text) for n in range(rows)]


def by_rows(*columns):
    return [cell for row in zip(*columns, strict=True) for cell in row]


TITLE = [(box(0, 40, 640), "A title across all of the columns")]
LAYOUTS = {
    "two columns": TITLE + column(0, 6) + column(230, 6) + [(box(0, 260, 430), PROSE)],
    "three that are not aligned": TITLE + column(0, 6) + column(220, 7, 109) + column(440, 3, 116),
    "Chinese columns": column(0, 4, text="今天会议讨论项目进度")
    + column(230, 4, text="客户需要提供相关材料"),
    "columns twice": [
        *(column(0, 4) + column(230, 4)),
        (box(0, 210, 430), "A heading between"),
        *(column(0, 4, 250) + column(230, 4, 250)),
    ],
    "header and footer": [
        *[(box(0, 0, 90), "Journal"), (box(400, 0, 30), "17")],
        *(column(0, 6) + column(230, 6)),
        (box(0, 400, 90), "Printed in 2026"),
    ],
    "receipt": by_rows(column(0, 6), column(300, 6, text="2 x 3.50 7.00 EUR", length=120)),
    "table": by_rows(column(0, 5), column(230, 5), column(460, 5, text="17.50", length=50)),
    "form": by_rows(*(column(x, 5, text="Date of birth: 1 May") for x in (0, 230))),
    "letter": column(300, 3, 0) + column(0, 5),
    "empty": [],
}


@pytest.mark.parametrize("tilt", [0, 4])
@pytest.mark.parametrize("name", LAYOUTS)
def test_columns_of_prose_are_read_one_by_one_and_all_else_by_rows(name, tilt):
    lines = LAYOUTS[name]
    shuffled = np.random.default_rng(0).permutation(len(lines))
    boxes = np.reshape([lines[n][0] for n in shuffled], (-1, 4, 2)) @ rotation(tilt)
    order = reading_order(boxes, [lines[n][1] for n in shuffled])
    assert shuffled[order].tolist() == list(range(len(lines)))


@pytest.mark.parametrize("degrees", [0, 20, -70])
def test_the_slant_is_that_of_most_text(degrees):
    boxes = np.array([box(0, 0), box(0, 40), box(0, 80), box(300, 0, 20, 90), box(0, 0, 9, 20)])
    assert slant(boxes @ rotation(degrees)) == pytest.approx(degrees)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270, 33])
def test_a_point_of_a_turned_page_leads_back(degrees):
    pixels = np.zeros((60, 90, 3), np.uint8)
    pixels[10:14, 70:74] = 255
    result, back = turned(pixels, degrees)
    y, x = np.argwhere(result[..., 0] > 127).mean(0) + 0.5
    np.testing.assert_allclose(back @ [x, y, 1], [72, 12], atol=1)


def test_a_box_is_its_core_grown_by_area_over_perimeter():
    chances = np.zeros((100, 200), np.float32)
    chances[40:51, 50:151] = 0.8
    boxes, scores = boxes_in(chances, THRESHOLDS)
    grown = 1.5 * 1000 / 220
    np.testing.assert_allclose(
        boxes, [box(50 - grown, 40 - grown, 100 + 2 * grown, 10 + 2 * grown)]
    )
    assert scores == [pytest.approx(0.8)]


def ink(pixels):
    return (pixels[..., 0] < 128).astype(np.float32)


def test_lines_past_a_thousand_are_found_once_each():
    pixels = np.full((2000, 1500, 3), 255, np.uint8)
    for y in range(10, 1990, 20):
        for x in range(10, 1450, 100):
            pixels[y : y + 8, x : x + 60] = 0
    search = Search(lambda each: in_tiles(ink, each, None), THRESHOLDS)
    assert len(search.boxes(pixels)) == 99 * 15


@pytest.mark.parametrize("fixed", [None, (96, 64)])
def test_tiles_make_the_whole_map(fixed):
    pixels = np.random.default_rng(0).integers(0, 256, (2700, 150, 3), np.uint8)

    def detect(tile):
        assert tile.shape[1::-1] == fixed or (not fixed and max(tile.shape) <= 1600)
        assert tile.shape[0] % 32 == tile.shape[1] % 32 == 0
        return ink(tile)

    np.testing.assert_array_equal(in_tiles(detect, pixels, fixed), ink(pixels))


def strip(text, classes):
    """Each letter is 8 columns whose blue is its class, and then 8 of blank."""
    numbers = np.ravel([[classes.index(letter), 0] for letter in text]).repeat(8)
    return np.broadcast_to(numbers[None, :, None] * [0, 0, 10], (48, len(numbers), 3)).astype("u1")


def read(classes, texts, **options):
    def forward(batch):
        assert batch.shape[3] == options.get("fixed_width", batch.shape[3])
        blue = batch[:, 0, 0, 4::8]
        numbers = np.where(blue == 0, 0, np.round((blue + 1) * 12.75)).astype(int)
        return np.eye(len(classes), dtype=np.float32)[numbers]

    strips = [strip(text, classes) for text in texts]
    return [each.text for each in Recognizer(classes, 48, **options).read(forward, strips)]


@pytest.mark.parametrize("options", [{}, {"fixed_width": 320, "takes_batches": False}])
def test_a_line_of_any_length_loses_and_repeats_nothing(options):
    chance = np.random.default_rng(0)
    texts = ["".join(chance.choice(list("aab"), n)) for n in (1, 2, 2, *range(14, 420, 9))]
    assert read(["", "a", "b", " "], texts, **options) == texts


def test_an_entry_may_have_two_code_points():
    assert read(["", "\u3000", "🇨🇳", "a", " "], [["a", "\u3000", "🇨🇳"]]) == ["a\u3000🇨🇳"]


def test_arabic_is_turned_round_but_not_its_numbers():
    seen = "12 \u0628\u0627"
    assert read(["", *"12\u0628\u0627 "], [seen]) == ["\u0627\u0628 12"]
