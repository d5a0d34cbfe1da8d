"""The task of a text detector, with PaddleX's steps."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

from jitserve.functions.context import Context
from jitserve.tasks.materials import Materials
from jitserve.tasks.ocr.boxes import Thresholds, boxes_in
from jitserve.tasks.ocr.forward import Forward, forward_of
from jitserve.tasks.ocr.tiles import STEP, in_tiles
from jitserve.tasks.sections import Section, read_section, read_steps
from jitserve.tasks.task import Task
from jitserve.tasks.vision.picture import Picture
from jitserve.tasks.vision.steps import (
    DecodeImage,
    NormalizeImage,
    OnePage,
    Side,
    Step,
    Steps,
    ToCHWImage,
    Upload,
    fixed_size,
    only_input,
    unexpected_outputs,
)
from jitserve_engines.tensors.signature import Array

LimitType = Literal["min", "max"]
Chance = Annotated[float, Field(ge=0, le=1)]

_LONGEST_SIDE = 4000
_SHRINKING_NAMES = ("PP-OCRv3", "PP-OCRv4", "PP-OCRv5", "PP-OCRv6")


def limited_scale(sides: tuple[int, ...], limit: int, kind: LimitType) -> float:
    """`max` shrinks the long side to the limit, and `min` grows the short side to it."""
    scale = min(1, limit / max(sides)) if kind == "max" else max(1, limit / min(sides))
    return min(scale, _LONGEST_SIDE / max(sides))


class DetResizeForTest(Step):
    image_shape: Annotated[tuple[Side, Side], BeforeValidator(lambda sizes: sizes[-2:])] | None = (
        None
    )
    """Height and width."""
    resize_long: Side | None = None
    limit_side_len: Side = 736
    limit_type: LimitType = "min"

    def as_paddlex_reads_it(self, model_name: str) -> "DetResizeForTest":
        """It takes `resize_long` for a limit, whose type follows from the model's name."""
        shrinks = not model_name or model_name.startswith(_SHRINKING_NAMES)
        limit, kind = (960, "max") if shrinks else (736, "min")
        return self.model_copy(
            update={"limit_side_len": self.resize_long or limit, "limit_type": kind}
        )

    def __call__(self, picture: Picture) -> Picture:
        scale = limited_scale(picture.size, self.limit_side_len, self.limit_type)
        width, height = (max(1, round(int(side * scale) / STEP)) * STEP for side in picture.size)
        height, width = self.image_shape or (height, width)
        return picture.resized((width, height), cv2.INTER_LINEAR)


_STEPS: dict[str, type[Step]] = {
    each.__name__: each for each in (DecodeImage, DetResizeForTest, NormalizeImage, ToCHWImage)
}
_USUAL_STEPS = [
    *({"DecodeImage": {"img_mode": "BGR"}}, "DetResizeForTest", "NormalizeImage", "ToCHWImage")
]


class _PostProcess(Section):
    name: Literal["DBPostProcess"] = "DBPostProcess"
    thresh: Chance = 0.3
    box_thresh: Chance = 0.6
    unclip_ratio: float = Field(2.0, ge=0, le=10)
    use_dilation: bool = False
    score_mode: Literal["fast", "slow"] = "fast"
    box_type: Literal["quad"] = "quad"
    max_candidates: int = 1000
    """Not followed, since it would drop lines without a word."""


@dataclass(frozen=True)
class TextBox:
    box: list[tuple[float, float]]
    score: float


@dataclass(frozen=True)
class Detector:
    steps: Steps
    """All but the resizing."""

    def chances(self, forward: Forward, pixels: Array) -> Array:
        """That each of any number of RGB pixels is text."""
        return in_tiles(partial(self._detect, forward), pixels, fixed_size(self.steps.image))

    def _detect(self, forward: Forward, pixels: Array) -> Array:
        return np.asarray(forward(self.steps.batch_of(self.steps.run(pixels)))[0, 0])


def build(materials: Materials) -> Task:
    place, image = "PreProcess.transform_ops", only_input(materials.forward)
    listed = read_steps(_STEPS, materials.setting(place) or _USUAL_STEPS, place)
    steps = Steps([_settled(step, materials) for step in listed], image)
    steps.try_out()
    if len(materials.forward.outputs[0].shape or range(4)) != 4:
        raise unexpected_outputs(materials.forward, "a map of [batch, 1, height, width]")
    ending = materials.setting("PostProcess") if materials.settings else {"unclip_ratio": 1.5}
    stated = read_section(_PostProcess, ending, "PostProcess")
    thresholds = Thresholds(**stated.model_dump(exclude={"name", "box_type", "max_candidates"}))

    def predict(image: Upload, pages: OnePage = None, *, context: Context) -> list[TextBox]:
        """A box around each line of text, from the top down. Corners go clockwise from top left."""
        picture, size = steps.read(image, pages)
        chances = forward_of(context)(steps.batch_of(picture))[0, 0]
        boxes, scores = boxes_in(chances, thresholds)
        boxes = (boxes * np.divide(size, chances.shape[::-1])).round().clip(0, size)
        order = np.lexsort(boxes[:, 0].T).tolist()
        return [TextBox(boxes[n].tolist(), round(scores[n], 4)) for n in order]

    others = [step for step in steps.steps if not isinstance(step, DetResizeForTest)]
    return Task({"predict": predict}, role="detector", steps=Detector(replace(steps, steps=others)))


def _settled(step: Step, materials: Materials) -> Step:
    if not isinstance(step, DetResizeForTest):
        return step
    if size := fixed_size(only_input(materials.forward)):
        return DetResizeForTest(image_shape=size[::-1])
    return step.as_paddlex_reads_it(str(materials.setting("Global.model_name") or ""))
