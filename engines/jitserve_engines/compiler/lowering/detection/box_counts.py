"""Boxes of several images in one list, with a count for each image."""

from jitserve_engines.graph import GraphBuilder, Tensor


def checked_counts(g: GraphBuilder, counts: Tensor | None, boxes: Tensor) -> Tensor:
    """How many of the boxes each image has, as int64. Without `counts` there is one image."""
    if counts is None:
        return g.shape(boxes, 0, 1)
    sizes = g.sizes(counts)
    total = g.size(boxes, 0)
    adds_up = g.op("Equal", g.op("ReduceSum", sizes, keepdims=0), total)
    expects = "counts of boxes per image that are not negative and add up to the number of boxes"
    return g.require(sizes, adds_up & (sizes >= 0) & (sizes <= total), expects)


def image_of_each(g: GraphBuilder, counts: Tensor | None, boxes: Tensor) -> Tensor:
    ends = g.op("CumSum", checked_counts(g, counts, boxes), g.constant(0))
    endings = count_by_image(g, ends, g.size(boxes, 0) + 1)
    return g.op("Slice", g.op("CumSum", endings, g.constant(0)), [0], [-1])


def count_by_image(g: GraphBuilder, images: Tensor, image_count: Tensor | int) -> Tensor:
    """How often each number occurs in `images`."""
    zeros, ones = g.full([image_count], 0, "int64"), g.full(g.shape(images), 1, "int64")
    return g.op("ScatterElements", zeros, images, ones, reduction="add")
