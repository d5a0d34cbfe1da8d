"""Semantic segmentation, as PaddleSeg and PaddleX do it."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import BeforeValidator, Field

from jitserve.functions.context import Context
from jitserve.tasks.documents.page import Size
from jitserve.tasks.materials import Materials
from jitserve.tasks.sections import read_steps
from jitserve.tasks.task import Task
from jitserve.tasks.vision.labels import label_of, labels_attribute, read_labels
from jitserve.tasks.vision.masks import to_png
from jitserve.tasks.vision.picture import Picture
from jitserve.tasks.vision.steps import (
    Channels,
    OnePage,
    Side,
    Sides,
    Spreads,
    Step,
    Steps,
    ToCHWImage,
    Upload,
    fixed_size,
    is_for_paddlex,
    only_input,
    unexpected_outputs,
)
from jitserve_engines.errors import InputError
from jitserve_engines.runtime import ledger
from jitserve_engines.tensors.signature import DYNAMIC, Array

_INTERPOLATIONS = {
    "NEAREST": cv2.INTER_NEAREST,
    "LINEAR": cv2.INTER_LINEAR,
    "CUBIC": cv2.INTER_CUBIC,
    "BICUBIC": cv2.INTER_CUBIC,
    "AREA": cv2.INTER_AREA,
    "LANCZOS4": cv2.INTER_LANCZOS4,
}


def _minus_one_as_none(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    return None if {str(item) for item in items} == {"-1"} else value


class Normalize(Step):
    mean: Channels = (0.5, 0.5, 0.5)
    std: Spreads = (0.5, 0.5, 0.5)

    def __call__(self, picture: Picture) -> Picture:
        return picture.normalised(1 / 255, self.mean, self.std)


class Resize(Step):
    target_size: Annotated[Sides | None, BeforeValidator(_minus_one_as_none)] = (512, 512)
    """Width and height."""
    keep_ratio: bool = False
    size_divisor: Side = 1
    interp: Literal["NEAREST", "LINEAR", "CUBIC", "BICUBIC", "AREA", "LANCZOS4"] = "LINEAR"

    def __call__(self, picture: Picture) -> Picture:
        if self.target_size is None:
            return picture
        size = picture.size_within(self.target_size) if self.keep_ratio else self.target_size
        width, height = (math.ceil(side / self.size_divisor) * self.size_divisor for side in size)
        return self._resizable(picture).resized((width, height), _INTERPOLATIONS[self.interp])

    def _resizable(self, picture: Picture) -> Picture:
        return picture.as_floats()


class PaddleXResize(Resize):
    target_size: Annotated[Sides | None, BeforeValidator(_minus_one_as_none)] = None
    keep_ratio: bool = True
    size_divisor: Side = 32

    def _resizable(self, picture: Picture) -> Picture:
        return picture


class ResizeByLong(Step):
    long_size: Side

    def __call__(self, picture: Picture) -> Picture:
        return picture.as_floats().resized(picture.size_times(self.long_size / max(picture.size)))


class ResizeByShort(Step):
    short_size: Side
    max_size: float = Field(1e10, gt=0)

    def __call__(self, picture: Picture) -> Picture:
        short, long = sorted(picture.size)
        side = min(self.short_size, int(self.max_size / long * short))
        return picture.as_floats().resized(picture.size_times(side / short))


class LimitLong(Step):
    min_long: Side = 1
    max_long: Side | None = None

    def __call__(self, picture: Picture) -> Picture:
        long = max(picture.size)
        side = min(max(long, self.min_long), self.max_long or math.inf)
        return picture.as_floats().resized(picture.size_times(side / long))


class Padding(Step):
    target_size: Sides
    im_padding_value: Channels = (127.5, 127.5, 127.5)
    label_padding_value: int = 255

    def __call__(self, picture: Picture) -> Picture:
        return picture.as_floats().padded(self.target_size, self.im_padding_value)


_STEPS: dict[str, type[Step]] = {
    each.__name__: each
    for each in (Normalize, Resize, ResizeByLong, ResizeByShort, LimitLong, Padding)
}


@dataclass(frozen=True)
class Share:
    id: int
    label: str
    pixels: int


@dataclass(frozen=True)
class Segmentation:
    width: int
    height: int
    classes: list[Share]
    """Those that occur, largest first."""
    mask: bytes
    """A grey PNG of that size, whose values are class ids."""


def build(materials: Materials) -> Task:
    own, labels = _read_steps(materials), read_labels(materials)
    _check_output(materials)

    def predict(
        image: Upload,
        target_size: Annotated[
            tuple[Side, Side] | Side | Literal[-1] | None,
            Field(description="Scale the image to fit this, not the model's size. -1: never"),
        ] = None,
        pages: OnePage = None,
        *,
        context: Context,
    ) -> Segmentation:
        """The class of each pixel."""
        steps = own if target_size is None else _with_target(own, target_size)
        picture, size = steps.read(image, pages)
        output, *_ = context.call("forward", steps.batch_of(picture))
        with ledger.reserve(8 * size[0] * size[1], "scaling the mask"):
            mask = _mask_of(output[0], picture, size)
            return Segmentation(*size, _shares(mask, labels), to_png(mask))

    return Task({"predict": predict}, labels_attribute(labels))


def _read_steps(materials: Materials) -> Steps:
    """Without a yml, it takes PaddleSeg's usual one."""
    place, image = "Deploy.transforms", only_input(materials.forward)
    table = _STEPS | {"Resize": PaddleXResize} if is_for_paddlex(materials) else _STEPS
    listed = read_steps(
        table, materials.setting(place) if materials.settings else ["Normalize"], place
    )
    if size := fixed_size(image):  # The toolkits would take only images that come to this size.
        listed.append(Resize.model_construct(target_size=size))
    steps = Steps([*listed, ToCHWImage()], image)
    steps.try_out()
    return steps


def _with_target(steps: Steps, target: Size | int) -> Steps:
    """As PaddleX takes it."""
    if size := fixed_size(steps.image):
        raise InputError(f"the model takes only {size[0]} x {size[1]}, so leave out target_size.")
    own = next((step for step in steps.steps if isinstance(step, Resize)), PaddleXResize())
    resize = type(own).model_validate(own.model_dump() | {"target_size": target})
    kept = [step for step in steps.steps if isinstance(step, Normalize | ToCHWImage)]
    return replace(steps, steps=[resize, *kept])


def _check_output(materials: Materials) -> None:
    output = materials.forward.outputs[0]
    channels = (DYNAMIC,) if output.shape is None else output.shape[1:-2]
    if output.dtype.kind in "iu":
        fits = channels in ((), (1,), (DYNAMIC,))
    else:
        fits = len(channels) == 1 and channels != (1,)
    if not fits or len(output.shape or range(3)) < 3:
        raise unexpected_outputs(materials.forward, "class ids, or scores of two classes or more")


def _mask_of(output: Array, picture: Picture, size: Size) -> Array:
    ids = output.reshape(output.shape[-2:]) if output.dtype.kind in "iu" else output.argmax(0)
    width, height = np.ceil(np.multiply(ids.shape[::-1], picture.unpadded) / picture.size)
    ids = ids[: int(height), : int(width)].astype(np.uint8 if ids.max() < 256 else np.uint16)
    return cv2.resize(ids, size, interpolation=cv2.INTER_NEAREST)


def _shares(mask: Array, labels: list[str]) -> list[Share]:
    counts = np.zeros(int(mask.max()) + 1, np.int64)
    for rows in np.array_split(mask, 1 + (mask.size >> 20)):  # Counting widens what it counts.
        counts += np.bincount(rows.ravel(), minlength=len(counts))
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    return [Share(n, label_of(labels, n), int(counts[n])) for n in order]
