"""The quick ways of the kinds of NMS and of pooling give what the general ones do."""

import itertools

import numpy as np
import pytest

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.compiler.lowering.ops.nms import matrix_nms, multiclass_nms3
from jitserve_engines.compiler.lowering.ops.pooling import pool
from jitserve_engines.compiler.passes.traits import analyse
from jitserve_engines.graph import GraphBuilder


@pytest.fixture(scope="module", params=itertools.product([False, True], repeat=2), ids=str)
def detect(request):
    g = GraphBuilder()
    boxes, scores = (
        g.input("boxes", "float32", (1, -1, 4)),
        g.input("scores", "float32", (1, 4, -1)),
    )
    settings = {"score_threshold": 0.3, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    gaussian, normalized = request.param
    found = matrix_nms(g, boxes, scores, use_gaussian=gaussian, normalized=normalized, **settings)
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


def test_a_nan_hides_no_score_of_its_class_or_its_box(detect, candidates):
    boxes, scores = candidates
    spread = np.zeros((4, 150 * 20), "float32")
    spread[:, ::20] = np.where(scores > 0.3, scores, np.nan)
    np.testing.assert_array_equal(detect(boxes.repeat(20, 0), spread), detect(boxes, scores))


@pytest.mark.parametrize(
    ("kind", "plane"), [("avg", (10, 13)), ("avg", (-1, -1)), ("max", (10, 130))]
)
@pytest.mark.parametrize("sizes", [(7, 7), (1, 4), (12, 1)])
def test_adaptive_pooling_keeps_each_value_to_its_own_windows(kind, plane, sizes):
    g = GraphBuilder()
    image = g.input("x", "float32", (-1, 16, *plane))
    g.output("y", pool(g, image, kernel_size=sizes, pooling_type=kind, adaptive=True))
    x = np.random.default_rng(0).normal(size=(2, 16, 10, max(13, plane[1]))).astype("float32")
    x[0, 3, 4, 5] = np.inf
    rows, columns = (
        [slice(n * size // count, -(-(n + 1) * size // count)) for n in range(count)]
        for size, count in zip(x.shape[2:], sizes, strict=True)
    )
    reduce = np.max if kind == "max" else np.mean
    pooled = np.array([[reduce(x[..., row, column], (2, 3)) for column in columns] for row in rows])
    (got,) = compile_model(model := g.model()).run([x])
    np.testing.assert_allclose(got, pooled.transpose(2, 3, 0, 1), atol=1e-6)
    assert analyse(model).mixes_rows is None


@pytest.mark.parametrize(
    ("images", "classes", "count"), [(0, 4, 9), (2, 4, 0), (1, 7, 9), (3, 1, 9)]
)
def test_any_numbers_of_images_classes_and_boxes_are_taken(images, classes, count):
    g = GraphBuilder()
    inputs = g.input("boxes", "float32", (-1, -1, 4)), g.input("scores", "float32", (-1, -1, -1))
    settings = {"score_threshold": 0.3, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    g.output("counts", matrix_nms(g, *inputs, **settings)[2])
    scores = np.zeros((images, classes, count), "float32")
    scores[:, -1, -1:] = 0.9
    (counts,) = compile_model(g.model()).run([np.ones((images, count, 4), "float32"), scores])
    assert counts.tolist() == [min(count, 1)] * images


@pytest.fixture(
    scope="module", params=[("matrix", 150), ("multiclass", 150), ("multiclass", 200)], ids=str
)
def keeping(request):
    """Engines that keep an image's 5 best, and all. About 175 boxes of a class pass."""
    kind, top_k = request.param

    def engine(keep):
        g = GraphBuilder()
        given = g.input("boxes", "float32", (-1, -1, 4)), g.input("scores", "float32", (-1, 3, -1))
        settings = {"score_threshold": 0.1, "nms_top_k": top_k, "background_label": -1}
        if kind == "matrix":
            found = matrix_nms(g, *given, keep_top_k=keep, **settings)
        else:
            settings["normalized"] = False
            found = multiclass_nms3(g, *given, declared=[None], keep_top_k=keep, **settings)
        g.output("found", found[0])
        g.output("counts", found[2])
        return compile_model(g.model())

    return engine(5), engine(-1)


@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize(
    "kind", ["apart", "best_are_one_object", "ties", "faint_image", "nan", "flat"]
)
def test_trying_the_best_boxes_first_finds_the_best_of_all(keeping, images, kind):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 200, (images, 200, 2))
    boxes = np.concatenate([corners, corners + 20], axis=2).astype("float32")
    scores = random.uniform(0, 0.8, (images, 3, 200)).astype("float32")
    if kind == "best_are_one_object":
        boxes[:, :60], scores[:, 1, :60] = boxes[:, :1], random.uniform(0.9, 1, 60)
    elif kind == "ties":
        scores = scores.round(1)
    elif kind == "faint_image":
        scores[-1] /= 2
    elif kind == "nan":
        scores[:, 0, ::3] = np.nan
    elif kind == "flat":
        boxes[-1, :9], scores[-1, 1, :9] = [50, 50, 50, 70], random.uniform(0.9, 1, 9)
    (few, counts), (every, totals) = (engine.run([boxes, scores]) for engine in keeping)
    assert counts.tolist() == [5] * images
    for got, found in zip(np.split(few, images), np.split(every, totals[:-1]), strict=True):
        best = np.sort(np.argsort(-found[:, 1], kind="stable")[:5])
        np.testing.assert_allclose(got, found[best], rtol=1e-6)


@pytest.mark.parametrize(("images", "count"), [(0, 9), (2, 0)])
def test_no_images_or_no_boxes_give_no_detections(keeping, images, count):
    inputs = np.ones((images, count, 4), "float32"), np.ones((images, 3, count), "float32")
    found, counts = keeping[0].run(inputs)
    assert (found.shape, counts.tolist()) == ((0, 6), [0] * images)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    ("top_k", "left_edges"),
    [(0, []), (150, [0, 100]), (151, [0, 100, 200]), (1000, [0, 100, 200, 300])],
)
def test_a_box_past_the_limit_of_its_class_is_not_found_however_few_remain(top_k, left_edges, tied):
    """All boxes are the same but three. The second image also has a class with one candidate."""
    boxes = np.tile(np.float32([0, 0, 20, 20]), (2, 200, 1))
    boxes[:, [149, 150, 199]] += np.float32([[100], [200], [300]])
    scores = np.zeros((2, 3, 200), "float32")
    scores[0, 1] = scores[1, 2] = 0.5 if tied else np.linspace(0.9, 0.2, 200)
    scores[1, 0, 199] = 0.3
    g = GraphBuilder()
    given = g.input("boxes", "float32", (-1, 200, 4)), g.input("scores", "float32", (-1, 3, 200))
    settings = {"score_threshold": 0.1, "keep_top_k": 9, "background_label": -1}
    g.output("found", multiclass_nms3(g, *given, declared=[None], nms_top_k=top_k, **settings)[0])
    (found,) = compile_model(g.model()).run([boxes, scores])
    assert found[:, 2].tolist() == left_edges + [300] * (top_k > 0) + left_edges
