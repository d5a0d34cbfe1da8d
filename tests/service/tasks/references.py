"""Published models on real pictures, by their toolkits' steps written out plainly.

To store real Paddle's answers again: python -m tests.service.tasks.references PYTHON_WITH_PADDLE_3
"""

import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jitserve_engines.formats.versions import find_files
from jitserve_engines.verification.oracle import Call, ask_paddle
from jitserve_engines.verification.sample_file import Tolerance
from tests.published import published

DATA = Path(__file__).parents[2] / "data" / "tasks"
EXPECTED, TABLE = DATA / "expected.json", DATA / "table.png"
PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")
CELL, ROWS, COLUMNS = (150, 44), 4, 3


def classifier(folder):
    """PP-LCNetV2, which comes without settings."""
    shutil.copytree(published("pplcnet_v2") / "ckpt", folder)
    shutil.copy(published("pplcnet_v2") / "labels.txt", folder)
    (folder / "jitserve.toml").write_text('task = "classification"')
    return folder


def layout_detector(folder):
    folder.mkdir()
    shutil.copy(published("layout_onnx"), folder / "inference.onnx")
    (folder / "infer_cfg.yml").write_text("""
arch: PicoDet
Preprocess:
- {type: Resize, target_size: [800, 608], keep_ratio: false, interp: 2}
- {type: NormalizeImage}
- {type: Permute}
label_list: [text, title, figure, figure_caption, table]
""")
    return folder


def table_reader(folder):
    shutil.copytree(published("slanet_plus"), folder)
    (folder / "inference.yml").write_text("""
Global: {model_name: SLANet_plus}
PreProcess:
  transform_ops:
  - DecodeImage: {channel_first: false, img_mode: BGR}
  - TableLabelEncode: {merge_no_span_structure: true}
  - ResizeTableImage: {max_len: 488}
  - NormalizeImage: {order: hwc, scale: 1./255.}
  - PaddingTableImage: {size: [488, 488]}
  - ToCHWImage: null
PostProcess: {name: TableLabelDecode, merge_no_span_structure: true}
""")
    return folder


def _draw_table():
    (width, height), font = CELL, ImageFont.load_default(20)
    image = Image.new("L", (COLUMNS * width + 1, ROWS * height + 1), 255)
    pen = ImageDraw.Draw(image)
    for row, column in np.ndindex(ROWS, COLUMNS):
        x, y = column * width, row * height
        pen.rectangle((x, y, x + width, y + height), outline=0)
        pen.text((x + 20, y + 10), f"Item {row * 17 + column}", 0, font)
    image.save(TABLE, optimize=True)


def _normalised(pixels):
    return np.float32((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])


def _batch(pixels):
    return pixels.transpose(2, 0, 1)[None].copy()


def _for_detector(rgb):
    y, x = np.divide(416, rgb.shape[:2])
    resized = cv2.resize(rgb, None, fx=x, fy=y, interpolation=cv2.INTER_CUBIC)
    return {"image": _batch(_normalised(resized)), "scale_factor": np.float32([[y, x]])}


def _for_classifier(rgb):
    height, width = (round(side * 256 / min(rgb.shape[:2])) for side in rgb.shape[:2])
    top, left = (height - 224) // 2, (width - 224) // 2
    crop = cv2.resize(rgb, (width, height))[top : top + 224, left : left + 224]
    return {"x": _batch(_normalised(crop))}


def _for_table(bgr):
    height, width = (round(side * 488 / max(bgr.shape[:2])) for side in bgr.shape[:2])
    square = np.zeros((488, 488, 3), np.float32)
    square[:height, :width] = _normalised(cv2.resize(bgr, (width, height)))
    return {"x": _batch(square)}


def _ask(python, folder, feeds):
    calls = [Call("forward", feed) for feed in feeds]
    answers = ask_paddle(find_files(folder), calls, Tolerance(1e-3, 1e-3), python, 600)
    assert not any(isinstance(each, str) for each in answers.results), answers.results
    return [sample.outputs for sample in answers.results]


def _rounded(array):
    return np.round(np.float64(array), 4).tolist()


def main(python):
    _draw_table()
    photos = [cv2.imread(published("photos") / name)[..., ::-1] for name in PHOTOS]
    found = _ask(python, published("picodet"), map(_for_detector, photos))
    detections = [_rounded(rows[rows[:, 1] > 0.3]) for rows, _ in found]
    found = _ask(python, published("pplcnet_v2") / "ckpt", map(_for_classifier, photos))
    classes = [[_rounded([n, row[n]]) for n in np.argsort(-row)[:3]] for ((row,),) in found]
    table = cv2.imread(TABLE)
    (((boxes,), (scores,)),) = _ask(python, published("slanet_plus"), [_for_table(table)])
    plain_cell = 48
    cells = boxes[scores.argmax(1) == plain_cell].reshape(-1, 4, 2) * max(table.shape)
    expected = {
        "detections": dict(zip(PHOTOS, detections, strict=True)),
        "classes": dict(zip(PHOTOS, classes, strict=True)),
        "cells": _rounded(np.hstack([cells.min(1), cells.max(1)])),
    }
    EXPECTED.write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
