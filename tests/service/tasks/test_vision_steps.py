"""What each toolkit's steps feed a layer, and what they make of its outputs."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from jitserve.tasks.vision.marks import mask_in
from jitserve_engines.errors import TooLargeError
from tests.service.tasks.stand_ins import IMAGE, StandIn, noise

WIDE = noise(90, 50)
ONE_BOX = [np.float32([[1, 0.9, 10, 10, 30, 20]]), np.int32([1])]
WITH_SIZES = IMAGE | {"scale_factor": [-1, 2], "im_shape": [-1, 2]}
PADDLEX = {"Global": {"model_name": "any"}}
FLUID = {"mode": "fluid", "with_background": True}
CUBIC = {"interpolation": cv2.INTER_CUBIC}


def detector(folder, *steps, outputs=ONE_BOX, inputs=WITH_SIZES, **settings):
    listed = [{"type": name, **arguments} for name, arguments in steps]
    if "Permute" not in dict(steps):
        listed.append({"type": "Permute"})
    labels = ["text", "image", "formula"]
    return StandIn(
        folder, {"Preprocess": listed, "label_list": labels, **settings}, outputs, inputs
    )


def framed(pixels, width, height, fill, left=0, top=0):
    canvas = np.full((height, width, 3), fill, float)
    canvas[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return canvas


def boxes(result):
    return [each["box"] for each in result]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([{"ResizeImage": {"size": [40, 20]}}], cv2.resize(WIDE, (40, 20))),
        (
            [{"ResizeImage": {"resize_short": 25}}, {"CropImage": {"size": [20, 24]}}],
            cv2.resize(WIDE, (45, 25))[:24, 12:32],
        ),
        (
            [{"ResizeImage": {"size": 16, "interpolation": "bicubic", "backend": "PIL"}}],
            Image.fromarray(WIDE).resize((16, 16), Image.Resampling.BICUBIC),
        ),
        ([{"NormalizeImage": None}], (WIDE / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
    ],
)
def test_a_classifier_is_fed_by_its_steps(tmp_path, steps, expected):
    settings = {"PreProcess": {"transform_ops": [*steps, "ToCHWImage"]}}
    task = StandIn(tmp_path, settings | {"PostProcess": {"Topk": {"topk": 2}}}, [[[0.1, 0.7, 0.2]]])
    assert task.predict(WIDE) == [
        {"id": 1, "label": "1", "score": 0.7},
        {"id": 2, "label": "2", "score": 0.2},
    ]
    assert_allclose(task.fed_pixels, expected, atol=1e-5)


def test_a_sliver_that_would_be_scaled_to_a_huge_size_is_refused(tmp_path):
    task = StandIn(tmp_path, None, [[[1.0, 0.0]]], task="classification")
    with pytest.raises(TooLargeError, match="less oblong"):
        task.predict(noise(5000, 1))


RESIZE = "Resize", {"target_size": [32, 64]}
BY_RATIO = cv2.resize(WIDE, None, fx=0.64, fy=0.64)
UNUSED_MEAN = "NormalizeImage", {"mean": [1, 1, 1], "std": [2, 2, 2], "norm_type": "none"}


@pytest.mark.parametrize(
    ("settings", "steps", "expected", "im_shape", "scale_factor"),
    [
        ({}, [RESIZE], BY_RATIO, [32, 58], [0.64, 0.64]),
        ({"mode": "fluid"}, [RESIZE], BY_RATIO, [32, 58], [0.64, 0.64]),
        (PADDLEX, [RESIZE], cv2.resize(WIDE, (64, 32), **CUBIC), [32, 64], [32 / 50, 64 / 90]),
        (
            PADDLEX,
            [("Resize", {"target_size": [32, 64], "keep_ratio": True, "interp": 1})],
            cv2.resize(WIDE, (58, 32)),
            [32, 58],
            [32 / 50, 58 / 90],
        ),
        ({}, [UNUSED_MEAN], WIDE / 255, [50, 90], [1, 1]),
        (PADDLEX, [UNUSED_MEAN], (WIDE / 255 - 1) / 2, [50, 90], [1, 1]),
        (
            {},
            [RESIZE, ("Pad", {"size": [256, 260]})],
            framed(BY_RATIO, 260, 256, 114),
            [32, 58],
            [0.64, 0.64],
        ),
        (
            {},
            [("Permute", {}), ("PadStride", {"stride": 32})],
            framed(WIDE, 96, 64, 0),
            [50, 90],
            [1, 1],
        ),
        (
            {},
            [("LetterBoxResize", {"target_size": [30, 45]})],
            framed(cv2.resize(WIDE, (45, 25), interpolation=cv2.INTER_AREA), 45, 30, 128, top=2),
            [25, 45],
            [0.5, 0.5],
        ),
        (PADDLEX, [("WarpAffine", {})], framed(WIDE[..., ::-1], 96, 64, 0, 3, 7), [50, 90], [1, 1]),
    ],
)
def test_a_detector_is_fed_by_its_own_toolkit_s_steps(
    tmp_path, settings, steps, expected, im_shape, scale_factor
):
    task = detector(tmp_path, *steps, **settings)
    assert task.predict(WIDE) == [
        {"id": 1, "label": "image", "score": 0.9, "box": [10, 10, 30, 20]}
    ]
    assert_allclose(task.fed_pixels, expected, atol=1e-5)
    assert_allclose(task.fed["im_shape"], [im_shape])
    assert_allclose(task.fed["scale_factor"], [scale_factor], rtol=1e-6)


def test_a_fluid_ssd_gives_fractions_of_the_image(tmp_path):
    steps = ("Resize", {"target_size": 30, "max_size": 0}), ("Permute", {"to_bgr": True})
    outputs = [np.float32([[1, 0.9, 0.1, 0.2, 0.5, 1]])]
    task = detector(tmp_path, *steps, outputs=outputs, inputs=IMAGE, arch="SSD", **FLUID)
    assert boxes(task.predict(WIDE)) == [[9, 10, 45, 50]]
    assert_array_equal(task.fed_pixels, cv2.resize(WIDE, (30, 30))[..., ::-1])
    task.outputs = [np.float32([[-1]])]
    assert task.predict(WIDE) == []


def test_a_fluid_rcnn_keeps_the_ratio_and_is_told_the_sizes(tmp_path):
    steps = ("Resize", {"target_size": 40, "max_size": 45}), ("PadStride", {"stride": 16})
    inputs = IMAGE | {"im_info": [-1, 3], "im_shape": [-1, 3]}
    task = detector(tmp_path, *steps, inputs=inputs, arch="RCNN", **FLUID)
    task.predict(WIDE)
    assert task.fed["im_info"].tolist() == [[32, 48, 0.5]]
    assert task.fed["im_shape"].tolist() == [[50, 90, 1]]


def test_boxes_are_kept_by_score_and_class_best_first(tmp_path):
    rows = [
        [0, 0.5, 0, 0, 1, 1],
        [-1, 0.9, 0, 0, 2, 2],
        [0, 0.6, 0, 0, 3, 3],
        [7, 0.8, 0, 0, 99, 4],
    ]
    task = detector(tmp_path, outputs=[np.int32([4]), np.float32([*rows, [0, 1, 0, 0, 5, 5]])])
    assert [(each["label"], each["box"][2]) for each in task.predict(WIDE)] == [
        ("7", 99),
        ("text", 3),
    ]
    assert len(task.predict(WIDE, threshold=0)) == 3
    assert [each["id"] for each in task.predict(WIDE, thresholds={0: 0.1, 7: 0.9})] == [0, 0]


def test_further_columns_give_the_reading_order_or_corners(tmp_path):
    rows = np.float32(
        [[0, 0.9, 0, 0, 1, 1, 5, 0], [0, 0.6, 0, 0, 2, 2, 4, 0], [0, 0.7, 0, 0, 3, 3, 4, 1]]
    )
    assert [box[2] for box in boxes(detector(tmp_path, outputs=[rows]).predict(WIDE))] == [3, 2, 1]
    rotated = np.float32([[0, 0.9, 5, 0, 10, 5, 5, 10, 0, 5]])
    (found,) = detector(tmp_path, outputs=[rotated]).predict(WIDE)
    assert (found["box"], found["corners"]) == ([0, 0, 10, 10], [[5, 0], [10, 5], [5, 10], [0, 5]])


def test_an_object_s_mask_covers_its_box(tmp_path):
    masks = np.zeros((1, 25, 45), np.int32)
    masks[0, :, :10] = 1
    (found,) = detector(tmp_path, outputs=[*ONE_BOX, masks]).predict(WIDE)
    assert mask_in(found).tolist() == [[255] * 10 + [0] * 10] * 10


PAGE, OUTER, TWIN, INNER = [0, 0, 90, 50], [10, 10, 50, 40], [11, 10, 50, 40], [20, 20, 30, 30]
FORMULA, BEYOND = [35, 20, 45, 30], [80, 40, 95, 55]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [OUTER, TWIN, INNER, FORMULA]),
        ({"layout_nms": True}, [OUTER, INNER, FORMULA]),
        ({"layout_nms": True, "layout_merge_bboxes_mode": "large"}, [OUTER, FORMULA]),
        ({"layout_nms": True, "layout_merge_bboxes_mode": {0: "small"}}, [INNER, FORMULA]),
        ({"layout_unclip_ratio": {2: [2, 1]}}, [OUTER, TWIN, INNER, [30, 20, 50, 30]]),
    ],
)
def test_paddlex_tidies_a_page_s_boxes(tmp_path, settings, expected):
    found = zip([1, 0, 0, 0, 2, 0], [PAGE, OUTER, TWIN, INNER, FORMULA, BEYOND], strict=True)
    rows = np.float32([[number, 0.9 - n / 100, *box] for n, (number, box) in enumerate(found)])
    task = detector(tmp_path, outputs=[rows], **PADDLEX, **settings)
    assert boxes(task.predict(WIDE)) == [*expected, [80, 40, 90, 50]]
    assert task.predict(WIDE, threshold=1) == []
    assert boxes(task.predict(WIDE, threshold=0.895)) == [PAGE]


def test_picodet_s_heads_become_boxes(tmp_path):
    scores = [np.zeros((1, 6, 3), np.float32), np.zeros((1, 2, 3), np.float32)]
    scores[0][0, [4, 5], 2] = 0.9, 0.8  # The second overlaps the first.
    bins = [np.tile(np.float32([0, 0, 99] * 4), (1, count, 1)) for count in (6, 2)]
    resize = "Resize", {"target_size": [16, 24], "keep_ratio": False}
    model = {"outputs": scores + bins, "inputs": IMAGE, "arch": "PicoDet"}
    task = detector(tmp_path, resize, fpn_stride=[8, 16], **model)
    assert task.predict(WIDE) == [{"id": 2, "label": "formula", "score": 0.9, "box": PAGE}]
    assert "fpn_stride" in detector(tmp_path, resize, fpn_stride=[4, 8], **model).found.refusal


def test_a_detector_of_another_form_is_refused(tmp_path):
    without_nms = [np.zeros((1, 9, 4), np.float32), np.zeros((1, 3, 9), np.float32)]
    assert "with its post-processing" in detector(tmp_path, outputs=without_nms).found.refusal
    assert "depth" in detector(tmp_path, inputs=IMAGE | {"depth": [1]}).found.refusal


HALVES = np.int32([[[0, 300]]])


@pytest.mark.parametrize(
    ("file", "step", "inputs", "expected"),
    [
        ("deploy.yaml", {"type": "Normalize"}, IMAGE, WIDE / 127.5 - 1),
        ("deploy.yaml", {"type": "Resize", "target_size": [40, 20]}, IMAGE, (np.float32, 40, 20)),
        ("inference.yml", {"type": "Resize", "target_size": [80, 80]}, IMAGE, (np.uint8, 96, 64)),
        ("deploy.yaml", {"type": "ResizeByLong", "long_size": 45}, IMAGE, (np.float32, 45, 25)),
        ("deploy.yaml", {"type": "ResizeByShort", "short_size": 25}, IMAGE, (np.float32, 45, 25)),
        ("deploy.yaml", {"type": "LimitLong"}, {"image": [1, 3, 20, 40]}, (np.float32, 40, 20)),
    ],
)
def test_a_segmenter_is_fed_by_its_own_toolkit_s_steps(tmp_path, file, step, inputs, expected):
    task = StandIn(tmp_path, {"Deploy": {"transforms": [step]}}, [HALVES], inputs, file)
    result = task.predict(WIDE)
    if isinstance(expected, tuple):
        expected = cv2.resize(WIDE.astype(expected[0]), expected[1:])
    assert_allclose(task.fed_pixels, expected, atol=1e-5)
    assert mask_in(result).tolist() == [[0] * 45 + [300] * 45] * 50
    assert [(each["id"], each["pixels"]) for each in result["classes"]] == [(0, 2250), (300, 2250)]


def test_a_mask_comes_from_scores_and_leaves_out_the_padding(tmp_path):
    scores = np.zeros((1, 2, 300, 300), np.float32)
    scores[0, 1, :50, :90] = 1
    (tmp_path / "labels.txt").write_text("padding\nroad")
    settings = {"Deploy": {"transforms": [{"type": "Padding", "target_size": [300, 300]}]}}
    result = StandIn(tmp_path, settings, [scores]).predict(WIDE)
    assert result["classes"] == [{"id": 1, "label": "road", "pixels": 90 * 50}]


@pytest.mark.parametrize(("name", "bottom"), [("SLANet", 25), ("SLANet_plus", 45), ("SLANeXt", 45)])
def test_a_table_s_boxes_are_scaled_as_its_model_needs(tmp_path, name, bottom):
    (folder := tmp_path / name).mkdir()
    row, cell, end = 5, 48, 49
    scores = np.eye(50, dtype=np.float32)[[[row, cell, row + 1, end, cell]]]
    corners = np.tile(np.float32([0, 0, 1, 0, 1, 0.5, 0, 0.5]), (1, 5, 1))
    task = StandIn(folder, None, [corners, scores], task="table_structure")
    assert task.predict(WIDE) == {
        "html": "<html><body><table><tr><td></td></tr></table></body></html>",
        "cells": [{"box": [0, 0, 90, bottom]}],
        "score": 1,
        "complete": True,
    }
    bgr = cv2.resize(WIDE[..., ::-1], (488, 271)) / 255
    expected = framed((bgr - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], 488, 488, 0)
    assert_allclose(task.fed_pixels, expected, atol=1e-5)
    task.outputs = [corners[:, :1], scores[:, :1]]
    assert task.predict(WIDE)["complete"] is False
