"""Published models give the outputs of Paddle Inference."""

import numpy as np
import pytest

from jitserve_engines.loading import load
from tests.layers import assert_matches, cases
from tests.published import EXPECTED, published


@pytest.mark.parametrize(
    "name",
    [
        "ppocrv4_det",
        "ppocrv4_rec",
        "ppocrv2_cls",
        pytest.param("slanet_plus", marks=pytest.mark.slow),
    ],
)
def test_published_model_matches_paddle(name):
    layer = load(published(name))
    for _, inputs, expected in cases(EXPECTED / name):
        assert_matches(layer.forward(*inputs), expected, rtol=1e-3, atol=1e-3)


def test_picodet_finds_the_detections_of_paddle_in_any_order():
    layer = load(published("picodet"))
    tolerances = [0, 1e-3, *[1e-2] * 4]  # A class, a score, and corners in pixels.
    for _, inputs, (expected, expected_counts) in cases(EXPECTED / "picodet"):
        detections, counts = layer.forward(*inputs)
        assert_matches([counts], [expected_counts])
        assert (detections.dtype, detections.shape) == (expected.dtype, expected.shape)
        images = np.repeat(np.arange(len(counts)), counts)
        unmatched = np.ones(len(images), bool)
        for image, wanted in zip(images, expected, strict=False):
            is_close = np.isclose(detections, wanted, rtol=1e-3, atol=tolerances).all(axis=1)
            candidates = np.flatnonzero(is_close & unmatched & (images == image))
            assert candidates.size, f"image {image} lacks the detection {wanted}"
            unmatched[candidates[0]] = False


@pytest.mark.slow
def test_picodet_takes_a_scale_for_each_image_once_that_size_is_freed():
    layer = load(published("picodet"), shapes={"scale_factor": [-1, 2]})
    _, (images, _), _ = next(cases(EXPECTED / "picodet"))
    images = np.stack([images[0], images[0, :, ::-1], images[0, :, :, ::-1], images[0]])
    scales = np.float32([[1, 1], [2, 0.5], [0.25, 4], [3, 3]])
    alone = [layer.forward(images[[n]], scales[[n]]) for n in range(4)]
    assert all(len(detections) for detections, _ in alone)
    expected = [np.concatenate(parts) for parts in zip(*alone, strict=True)]
    assert_matches(layer.forward(images, scales), expected, atol=1e-2)
