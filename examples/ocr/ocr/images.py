"""Turns an upload into upright BGR pixels."""

import io

import cv2
import numpy as np
from PIL import Image, ImageOps, ImageStat

import jitserve

MAX_PIXELS = 40_000_000
FORMATS = ("PNG", "JPEG")

cv2.setNumThreads(0)  # The server shares out the cores.


def open_image(data: bytes) -> np.ndarray:
    too_large = f"the image has more than {MAX_PIXELS:,} pixels. Send a smaller one."
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height <= MAX_PIXELS:  # So far only its header has been read.
            ImageOps.exif_transpose(image, in_place=True)
            return cv2.cvtColor(np.asarray(_as_rgb(image)), cv2.COLOR_RGB2BGR)
    except Image.DecompressionBombError:
        pass
    except Exception as error:  # Decoders raise many kinds for a damaged file.
        raise jitserve.InputError("the image is not a whole PNG or JPEG file.") from error
    raise jitserve.InputError(too_large)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Converting 16 bits would clip them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    # Where most of it is clear, what shows is the text, and light text needs a dark page.
    is_mostly_clear = 0 < ImageStat.Stat(alpha).mean[0] < 64
    is_light = is_mostly_clear and ImageStat.Stat(image.convert("L"), alpha).mean[0] > 224
    page = Image.new("RGB", image.size, "black" if is_light else "white")
    page.paste(image, mask=alpha)
    return page
