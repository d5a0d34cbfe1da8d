"""Saves one layer for each detection op, with inputs of the sizes that real detectors give it.

    python -m benchmarks.detection_layers FOLDER [REGEX]

Needs Paddle 3. `benchmarks.detection_ops` runs it.
"""

import re
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle.vision import ops

rng = np.random.default_rng(0)


def uniform(*shape, low=0.0, high=1.0):
    return rng.uniform(low, high, shape).astype("float32")


def boxes(*shape, image=800, largest=300):
    low = uniform(*shape, 2, high=image - largest)
    return np.concatenate([low, low + uniform(*shape, 2, low=8, high=largest)], axis=-1)


def rotated_boxes(*shape):
    """Several guesses at each of 1,500 objects, as a detector makes them."""
    which = rng.integers(0, 1500, shape)
    centres = uniform(1500, 2, high=1024)[which] + uniform(*shape, 2, low=-3, high=3)
    sides = uniform(1500, 2, low=8, high=60)[which] * uniform(*shape, 2, low=0.9, high=1.1)
    angles = uniform(1500, high=np.pi)[which] + uniform(*shape, low=-0.1, high=0.1)
    offsets = (sides / 2)[..., None, :] * [[1, 1], [-1, 1], [-1, -1], [1, -1]] @ [1, 1j]
    corners = (centres @ [1, 1j])[..., None] + offsets * np.exp(1j * angles)[..., None]
    return np.stack([corners.real, corners.imag], -1).reshape(*shape, 8).astype("float32")


def scores(*shape, rarity=400):
    """About 4.6 / `rarity` of them are above 0.01."""
    return (rng.random(shape) ** rarity).astype("float32")


def crowded(count, objects, classes=80):
    """As a detector gives them: many guesses at each object, mostly of one class."""
    which = rng.integers(0, objects, count)
    found = boxes(objects)[which] + uniform(count, 4, low=-3, high=3)
    likelihoods = uniform(objects, classes) ** 12 * 0.03
    likelihoods[np.arange(objects), rng.integers(0, classes, objects)] = 0.95
    return found[None], np.ascontiguousarray(likelihoods[which].T * uniform(count) ** 4)[None]


def multiclass_nms(floor, top_k, keep, threshold, normalized=False):
    settings = floor, top_k, keep, threshold, normalized, 1.0, -1
    return lambda found, s, *counts: paddle._C_ops.multiclass_nms3(
        found, s, counts[0] if counts else None, *settings
    )


def matrix_nms(top_k):
    return lambda *inputs: ops.matrix_nms(*inputs, 0.01, 0.01, top_k, 100, background_label=-1)[:2]


def regions(count, *features):
    return uniform(1, *features), boxes(count), np.int32([count])


def proposal_inputs(kinds, height, width):
    heads = uniform(1, kinds, height, width), uniform(1, 4 * kinds, height, width, low=-0.5)
    anchors = boxes(height, width, kinds)
    return *heads, np.float32([[800, 1344]]), anchors, np.ones_like(anchors)


def deformable_inputs(images, channels, *size):
    image, offsets = uniform(images, channels, *size), uniform(images, 18, *size)
    return image, offsets, uniform(channels, channels, 3, 3), uniform(images, 9, *size)


def deformable_conv(x, offsets, weight, mask):
    return ops.deform_conv2d(x, offsets, weight, padding=1, mask=mask)


def collect(*inputs):
    return paddle._C_ops.collect_fpn_proposals(inputs[:5], inputs[5:10], inputs[10:], 1000)


YOLO_ANCHORS = [10, 13, 16, 30, 33, 23]
LAYERS = {
    "matrix_nms, 6,000 candidates of one class": lambda: (
        matrix_nms(-1),
        (boxes(1, 6000), uniform(1, 1, 6000, low=0.02)),
    ),
    "matrix_nms, 22,743 boxes of 80 classes": lambda: (
        matrix_nms(-1),
        (boxes(1, 22743), scores(1, 80, 22743)),
    ),
    "multiclass_nms3, 8,400 boxes of 80 classes": lambda: (
        multiclass_nms(0.01, 1000, 300, 0.7, normalized=True),
        (boxes(1, 8400), scores(1, 80, 8400)),
    ),
    "multiclass_nms3, 8 images of 22,743 boxes of 80 classes": lambda: (
        multiclass_nms(0.01, 1000, 100, 0.45),
        (boxes(8, 22743), scores(8, 80, 22743)),
    ),
    "multiclass_nms3, 22,743 boxes that all pass, 80 classes": lambda: (
        multiclass_nms(0.01, 1000, 300, 0.7),
        (boxes(1, 22743), uniform(1, 80, 22743, low=0.02)),
    ),
    "multiclass_nms3, 1,000 boxes for each of 80 classes": lambda: (
        multiclass_nms(0.05, -1, 100, 0.5),
        (boxes(1000, 80), scores(1000, 80, rarity=20), np.int32([1000])),
    ),
    "multiclass_nms3, 21,504 rotated boxes of 15 classes": lambda: (
        multiclass_nms(0.1, 2000, -1, 0.1),
        (rotated_boxes(1, 21504), scores(1, 15, 21504, rarity=20)),
    ),
    "nms, 20,000 boxes": lambda: (lambda found: ops.nms(found, 0.5), (boxes(20000),)),
    "generate_proposals, 201,600 anchors": lambda: (
        lambda *inputs: ops.generate_proposals(*inputs, 6000, 1000, 0.7, 0.0, 1.0, False, True),
        proposal_inputs(3, 200, 336),
    ),
    "roi_align, 1,000 boxes on 256 x 200 x 336": lambda: (
        lambda *inputs: ops.roi_align(*inputs, 7, 0.25),
        regions(1000, 256, 200, 336),
    ),
    "roi_pool, 1,000 boxes on 512 x 50 x 84": lambda: (
        lambda *inputs: ops.roi_pool(*inputs, 7, 1 / 16),
        regions(1000, 512, 50, 84),
    ),
    "psroi_pool, 300 boxes on 3,969 x 50 x 84": lambda: (
        lambda *inputs: ops.psroi_pool(*inputs, 7, 1 / 16),
        regions(300, 81 * 49, 50, 84),
    ),
    "deformable_conv, 4 images of 128 x 100 x 168": lambda: (
        deformable_conv,
        deformable_inputs(4, 128, 100, 168),
    ),
    "yolo_box, 8 images of 255 x 76 x 76": lambda: (
        lambda *inputs: ops.yolo_box(*inputs, YOLO_ANCHORS, 80, 0.005, 8),
        (uniform(8, 255, 76, 76, low=-8, high=2), np.full((8, 2), 608, "int32")),
    ),
    "box_coder, decoding 1,000 boxes of 81 classes": lambda: (
        lambda priors, deltas: ops.box_coder(
            priors, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", False, 1
        ),
        (boxes(1000), uniform(1000, 81, 4)),
    ),
    "box_coder, decoding 32 images of 24,564 boxes": lambda: (
        lambda *inputs: ops.box_coder(*inputs, "decode_center_size"),
        (boxes(24564), uniform(24564, 4), uniform(32, 24564, 4)),
    ),
    "box_coder, encoding 100 boxes for 8,732 priors": lambda: (
        ops.box_coder,
        (boxes(8732), uniform(8732, 4, low=0.1), boxes(100)),
    ),
    "prior_box, 6 on each of 256 x 256 cells": lambda: (
        lambda *inputs: ops.prior_box(*inputs, [16.0], [32.0], [2.0, 3.0], flip=True, clip=True),
        (uniform(1, 1, 256, 256), uniform(1, 1, 1024, 1024)),
    ),
    "distribute_fpn_proposals, 16 images of 1,000 boxes": lambda: (
        lambda found, counts: ops.distribute_fpn_proposals(found, 2, 5, 4, 224, False, counts),
        (boxes(16000, largest=700), np.full(16, 1000, "int32")),
    ),
    "collect_fpn_proposals, 5 levels of 16,000 boxes": lambda: (
        collect,
        (
            *boxes(5, 16000),
            *rng.permutation(80000).astype("float32").reshape(5, 16000, 1),
            *np.full((5, 16), 1000, "int32"),
        ),
    ),
    "multiclass_nms3, 8,400 boxes of 80 classes, few above the threshold": lambda: (
        multiclass_nms(0.3, 1000, 100, 0.6),
        (boxes(1, 8400), scores(1, 80, 8400, rarity=10_000)),
    ),
    "matrix_nms, 22,743 boxes of 80 classes, few above the threshold": lambda: (
        matrix_nms(-1),
        (boxes(1, 22743), scores(1, 80, 22743, rarity=10_000)),
    ),
    "adaptive average pool, 512 x 65 x 129 to 6 x 6": lambda: (
        lambda x: paddle.nn.functional.adaptive_avg_pool2d(x, 6),
        (uniform(1, 512, 65, 129),),
    ),
    "adaptive average pool, 8 images of 512 x 10 x 13 to 7 x 7": lambda: (
        lambda x: paddle.nn.functional.adaptive_avg_pool2d(x, 7),
        (uniform(8, 512, 10, 13),),
    ),
    "adaptive max pool, 512 x 65 x 129 to 6 x 6": lambda: (
        lambda x: paddle.nn.functional.adaptive_max_pool2d(x, 6),
        (uniform(1, 512, 65, 129),),
    ),
    "multiclass_nms3, 8,400 boxes of 80 classes, crowded on 40 objects": lambda: (
        multiclass_nms(0.01, 1000, 300, 0.7, normalized=True),
        crowded(8400, 40),
    ),
    "multiclass_nms3, 8,400 boxes of 80 classes, crowded on 5 objects": lambda: (
        multiclass_nms(0.025, 1000, 100, 0.6, normalized=True),
        crowded(8400, 5),
    ),
}


class OneOp(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = paddle.jit.not_to_static(function)
        self.one = self.create_parameter([1])  # Paddle Inference needs a file of parameters.

    def forward(self, inputs):
        return self.function(*inputs), self.one + 0


def save(folder, function, inputs):
    specs = [
        paddle.static.InputSpec([None, *array.shape[1:]], array.dtype.name, f"x{n}")
        for n, array in enumerate(inputs)
    ]
    paddle.jit.save(OneOp(function), str(folder / "model"), [specs])
    for n, array in enumerate(inputs):
        np.save(folder / f"x{n}.npy", array)


if __name__ == "__main__":
    for position, (name, build) in enumerate(LAYERS.items()):
        if re.search("".join(sys.argv[2:]), name):
            rng = np.random.default_rng(position)
            save(Path(sys.argv[1], f"{position:02} {name}"), *build())
