"""Pages of known text, drawn with the font that Pillow carries, and how well they were read."""

import io
import random

from PIL import Image, ImageDraw, ImageFont
from rapidfuzz.distance import Levenshtein

WORDS = """the quick brown fox jumps over lazy dog Invoice number total amount due March delivery
address London Street payment received thank you for your order quantity price 2048 17.50 365 and of
with model server answers requests while weights stay in memory Chapter seven begins at page 91
Zurich, Monday. a is to (draft) 40% office kitchen window value exactly""".split()  # noqa: SIM905


def sentences(count, seed, most_words=8):
    chance = random.Random(seed)
    return [" ".join(chance.sample(WORDS, chance.randint(3, most_words))) for _ in range(count)]


def draw(lines, size=24, width=900, height=None, mode="RGB", ink="black", paper="white"):
    font, pitch = ImageFont.load_default(size), round(1.8 * size)
    page = Image.new(mode, (width, height or pitch * len(lines) + 80), paper)
    for number, line in enumerate(lines):
        ImageDraw.Draw(page).text((40, 40 + pitch * number), line, ink, font)
    return page


def turned(page, degrees):
    return page.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")


def encoded(page, kind="PNG", **options):
    file = io.BytesIO()
    page.save(file, kind, **options)
    return file.getvalue()


def accuracy(expected, found):
    """The share of characters that need no edit, spaces and the order of lines included."""
    text = " ".join(expected)
    return 1 - Levenshtein.distance(text, " ".join(found)) / len(text)
