"""Turns any kind of pixel into what a viewer shows: 8-bit grey or RGB."""

import numpy as np
from PIL import Image, ImageStat


def as_shown(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        image = _eight_bits(image)
    if image.has_transparency_data:
        return _on_paper(image.convert("RGBA"))
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which leaves a white page."""
    values = np.asarray(image)
    if image.mode.startswith("I;16") and values.max() >= 1 << 14:
        grey = values >> 8
    else:  # A sensor's 10 to 14 bits, or numbers with no stated range.
        values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0).clip(0)
        grey = (values * (255 / (values.max() or 1))).round()
    shown = Image.fromarray(grey.astype(np.uint8))
    if "transparency" in image.info:
        shown.putalpha(Image.fromarray(values != image.info["transparency"]))
    return shown


def _on_paper(image: Image.Image) -> Image.Image:
    alpha = image.getchannel("A")
    # Where most of it is clear, what shows is the print, and light print needs dark paper.
    is_mostly_clear = 0 < ImageStat.Stat(alpha).mean[0] < 64
    is_light = is_mostly_clear and ImageStat.Stat(image.convert("L"), alpha).mean[0] > 224
    paper = Image.new("RGB", image.size, "black" if is_light else "white")
    paper.paste(image, mask=alpha)
    return paper
