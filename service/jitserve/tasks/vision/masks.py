"""Masks travel as grey PNGs, which are hundreds of times smaller than lists of numbers."""

import io

import numpy as np
from PIL import Image

from jitserve_engines.tensors.signature import Array


def to_png(mask: Array) -> bytes:
    """From uint8 or uint16, as [height, width]."""
    file = io.BytesIO()
    Image.fromarray(mask).save(file, "PNG", compress_level=3)
    return file.getvalue()


def from_png(png: bytes) -> Array:
    return np.asarray(Image.open(io.BytesIO(png), formats=["PNG"]))
