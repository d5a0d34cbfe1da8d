"""Realistic inputs for benchmarks/backends.py: rendered text, and sentences as tokens."""

import random

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tokenizers import Tokenizer

WORDS = """
the quick server reads a saved model and answers every call with numbers that match invoice total
amount due date order customer address street London Paris Monday March payment received thank you
for your visit please keep this receipt coffee water ticket train station platform 2024 315 78.50
report shows growth in northern region while costs fell during last year we will meet again soon
""".split()  # noqa: SIM905


def phrase(rng, words):
    return " ".join(rng.choices(WORDS, k=words)).capitalize()


def rendered(rng, width, height, lines):
    """`lines` gives each line's top and font size. Scaled to [-1, 1], as PP-OCR's pipelines do."""
    paper, ink = ([rng.randint(*span) for _ in range(3)] for span in ((200, 255), (0, 70)))
    image = Image.new("RGB", (width, height), tuple(paper))
    for top, size in lines:
        font = ImageFont.load_default(size)
        text = phrase(rng, 12)
        while font.getlength(text) > width - 24:
            text = text.rpartition(" ")[0]
        ImageDraw.Draw(image).text((rng.randint(4, 20), top), text, tuple(ink), font)
    return [np.asarray(image, "float32").transpose(2, 0, 1)[None].copy() / 127.5 - 1]


def pages(count, seed):
    rng = random.Random(seed)
    tops = range(20, 600, 56)
    return [rendered(rng, 640, 640, [(y, rng.randint(16, 32)) for y in tops]) for _ in range(count)]


def lines(count, seed):
    rng = random.Random(seed)
    return [rendered(rng, 320, 48, [(3, rng.randint(28, 36))]) for _ in range(count)]


def sentences(count, seed, tokenizer_file, length=128):
    """Token ids, mask and token types, cut to `length`."""
    rng = random.Random(seed)
    tokenizer = Tokenizer.from_file(str(tokenizer_file)).compile()
    samples = []
    for _ in range(count):
        ids = tokenizer.encode(". ".join(phrase(rng, 10) for _ in range(length // 8))).ids
        ids = np.array([[*ids[: length - 1], ids[-1]]], "int64")
        samples.append([ids, np.ones_like(ids), np.zeros_like(ids)])
    return samples
