"""The quick ways of the kinds of NMS give what the general ones do."""

import numpy as np
import pytest

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.compiler.lowering.ops.nms import matrix_nms
from jitserve_engines.graph import GraphBuilder


@pytest.fixture(scope="module", params=[False, True], ids=["linear", "gaussian"])
def detect(request):
    g = GraphBuilder()
    boxes, scores = (
        g.input("boxes", "float32", (1, -1, 4)),
        g.input("scores", "float32", (1, 4, -1)),
    )
    settings = {"score_threshold": 0.3, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    found = matrix_nms(g, boxes, scores, use_gaussian=request.param, normalized=False, **settings)
    g.output("found", found[0])
    engine = compile_model(g.model())
    return lambda boxes, scores: engine.run([boxes[None], scores[None]])[0]


@pytest.fixture
def candidates():
    """On a coarse grid, so that boxes touch, repeat and have no area. Classes differ in number."""
    random = np.random.default_rng(0)
    corners = random.integers(0, 8, (150, 2))
    boxes = np.hstack([corners, corners + random.integers(0, 5, (150, 2))]).astype("float32")
    return boxes, (random.random((4, 150)) ** [[8], [1], [900], [3]]).astype("float32")


def test_a_box_that_is_inside_out_changes_nothing_far_away(detect, candidates):
    boxes, scores = candidates
    stray, score = np.float32([[99, 99, 90, 90]]), np.full((4, 1), 2, "float32")
    found = detect(np.vstack([boxes, stray]), np.hstack([scores, score]))
    np.testing.assert_array_equal(found[4:], detect(boxes, scores))
    assert len(found) > 100


def test_many_boxes_below_the_threshold_change_nothing(detect, candidates):
    boxes, scores = candidates
    spread = np.zeros((4, 150 * 20), "float32")
    spread[:, 7::20] = scores
    np.testing.assert_array_equal(detect(boxes.repeat(20, 0), spread), detect(boxes, scores))
