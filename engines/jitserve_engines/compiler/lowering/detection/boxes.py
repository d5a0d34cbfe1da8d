"""The sides, areas and overlaps of boxes.

A box is the last axis: left, top, right, bottom. `margin` is 1 where the corners name whole pixels,
so that a side is one longer than their difference, and else 0.
"""

from jitserve_engines.graph import GraphBuilder, Tensor


def corners(g: GraphBuilder, boxes: Tensor) -> tuple[Tensor, Tensor]:
    return g.op("Slice", boxes, [0], [2], [-1]), g.op("Slice", boxes, [2], [4], [-1])


def coordinates(g: GraphBuilder, boxes: Tensor) -> list[Tensor]:
    return [g.op("Gather", boxes, position, axis=-1) for position in range(4)]


def area(g: GraphBuilder, boxes: Tensor, margin: int) -> Tensor:
    left, top, right, bottom = coordinates(g, boxes)
    product = (right - left + margin) * (bottom - top + margin)
    return g.op("Where", (right < left) | (bottom < top), 0, product)


def outline(g: GraphBuilder, boxes: Tensor, margin: int) -> list[Tensor]:
    """The four coordinates, and the area."""
    return [*coordinates(g, boxes), area(g, boxes, margin)]


def overlap(g: GraphBuilder, first: Tensor, second: Tensor, margin: int) -> Tensor:
    """Intersection over union, broadcast. As in Paddle, it is NaN for empty boxes that touch."""
    return overlap_of_outlines(g, outline(g, first, margin), outline(g, second, margin), margin)


def overlap_of_outlines(g: GraphBuilder, a: list[Tensor], b: list[Tensor], margin: int) -> Tensor:
    width, height = (side + margin for side in shared_sides(g, a, b))
    shared = width * height
    ratio = shared / (a[4] + b[4] - shared)
    apart = (b[0] > a[2]) | (b[2] < a[0]) | (b[1] > a[3]) | (b[3] < a[1])
    return g.op("Where", apart, 0, ratio)


def shared_sides(g: GraphBuilder, a: list[Tensor], b: list[Tensor]) -> list[Tensor]:
    """The width and height of two outlines' intersection. One is negative if they are apart."""
    return [g.op("Min", a[n + 2], b[n + 2]) - g.op("Max", a[n], b[n]) for n in (0, 1)]
