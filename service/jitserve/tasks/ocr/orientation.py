"""The models that tell which way up a page or a line is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jitserve.tasks.materials import Materials
from jitserve.tasks.ocr.forward import Forward
from jitserve.tasks.ocr.parts import input_shape, role_by_labels, words_of
from jitserve.tasks.ocr.pixels import resized
from jitserve.tasks.task import Task
from jitserve.tasks.vision import classification
from jitserve.tasks.vision.steps import NormalizeImage, Steps, ToCHWImage, only_input
from jitserve_engines.tensors.signature import DYNAMIC, Array

_ROWS = 16
_LONGEST_PAGE = 8
"""For its width. Of a longer one, the middle is enough."""


@dataclass(frozen=True)
class Orientation:
    prepare: Callable[[Array], Array]
    """One row of the layer's input, from RGB pixels."""
    takes_batches: bool

    def chances(self, forward: Forward, images: Sequence[Array]) -> Array:
        rows = _ROWS if self.takes_batches else 1
        batches = (images[start : start + rows] for start in range(0, len(images), rows))
        return np.concatenate(
            [
                forward(np.stack([self.prepare(_middle(each)) for each in batch]))
                for batch in batches
            ]
        )


def build(materials: Materials) -> Task:
    """With a yml it is also an ordinary classifier. Without, it takes the published steps."""
    takes_batches = input_shape(materials)[0] == DYNAMIC
    if materials.settings_file is not None:
        steps = Orientation(classification.Classifier(materials).prepare, takes_batches)
        return replace(classification.build(materials), role=role_by_labels(materials), steps=steps)
    if (materials.forward.outputs[0].shape or ())[1:] == (4,):
        steps = Orientation(classification.Classifier(materials).prepare, takes_batches)
        return Task(role="page_orientation", steps=steps)
    is_newer = input_shape(materials)[2] == 80 or "textline" in words_of(materials.model)
    prepare = _for_textline_ori(materials) if is_newer else _for_cls
    return Task(role="line_orientation", steps=Orientation(prepare, takes_batches))


def _middle(pixels: Array) -> Array:
    most = _LONGEST_PAGE * min(pixels.shape[:2])
    top, left = (max(0, side - most) // 2 for side in pixels.shape[:2])
    return pixels[top : top + most, left : left + most]


def _for_textline_ori(materials: Materials) -> Callable[[Array], Array]:
    listed = [classification.ResizeImage(size=(160, 80)), NormalizeImage(), ToCHWImage()]
    steps = Steps(listed, only_input(materials.forward))
    return lambda pixels: np.asarray(steps.batch_of(steps.run(pixels))[0])


def _for_cls(pixels: Array) -> Array:
    """PaddleOCR 2's: BGR from -1 to 1, 48 high, and padded to 192."""
    strip = resized(pixels, min(192, 48 * pixels.shape[1] / pixels.shape[0]), 48)
    row = np.zeros((3, 48, 192), np.float32)
    row[:, :, : strip.shape[1]] = strip.transpose(2, 0, 1)[::-1] / np.float32(127.5) - 1
    return row
