"""Runs a model's steps before its layer. Also has the steps that several toolkits share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from jitserve.tasks.documents import open_image
from jitserve.tasks.documents.page import Size
from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials, Saved
from jitserve.tasks.sections import Fraction, Section
from jitserve.tasks.vision.picture import Colour, Picture
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.signature import DYNAMIC, Array, TensorSpec, describe_all

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_TRIAL_SIDE = 256


def _repeated(count: int) -> BeforeValidator:
    def repeat(value: Any) -> Any:
        items = list(value) if isinstance(value, list | tuple) else [value]
        return items * count if len(items) == 1 else items

    return BeforeValidator(repeat)


def _off(value: bool) -> bool:
    if value:
        raise ValueError("only false is supported")
    return value


Side = Annotated[int, Field(ge=1, le=4096)]
Sides = Annotated[tuple[Side, Side], _repeated(2)]
Channels = Annotated[Colour, _repeated(3)]
_Spread = Annotated[float, Field(gt=0)]
Spreads = Annotated[tuple[_Spread, _Spread, _Spread], _repeated(3)]
Off = Annotated[bool, AfterValidator(_off)]

# White, of 32 by 32 pixels: an example that is short enough to paste.
_BLANK_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAAD0lE"
    "QVR42mP4DwQMg5cAANrpf4Em8vpjAAAAAElFTkSuQmCC"
)
Upload = Annotated[bytes, Field(description="An image, or a PDF", examples=[_BLANK_PNG])]
OnePage = Annotated[
    str | None,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    Field(description="Which page of a PDF or TIFF, counted from 0"),
]


class Step(Section):
    """Its fields are the published arguments, with its toolkit's defaults."""

    def __call__(self, picture: Picture) -> Picture:
        raise NotImplementedError


class DecodeImage(Step):
    img_mode: Literal["RGB", "BGR"] = "RGB"
    to_rgb: bool = True
    channel_first: Off = False

    def __call__(self, picture: Picture) -> Picture:
        return picture if self.to_rgb and self.img_mode == "RGB" else picture.swapped()


class NormalizeImage(Step):
    scale: Fraction = 1 / 255
    mean: Channels = IMAGENET_MEAN
    std: Spreads = IMAGENET_STD
    order: Literal["", "hwc", "chw"] = ""
    channel_num: int = Field(3, ge=3, le=3)
    output_fp16: Off = False

    def __call__(self, picture: Picture) -> Picture:
        return picture.normalised(self.scale, self.mean, self.std)


class ToCHWImage(Step):
    def __call__(self, picture: Picture) -> Picture:
        return replace(picture, is_planar=True)


@dataclass(frozen=True)
class Steps:
    steps: Sequence[Step]
    image: TensorSpec
    """The layer's input."""

    def try_out(self) -> Picture:
        """Raises `TaskError` unless they make what the layer takes, from an image of its size."""
        width, height = fixed_size(self.image) or (_TRIAL_SIDE, _TRIAL_SIDE)
        try:
            picture = self.run(np.zeros((height, width, 3), np.uint8))
            self.batch_of(picture)
        except InputError as error:
            raise TaskError(str(error)) from None
        return picture

    def run(self, pixels: Array) -> Picture:
        """From RGB, as [height, width, 3]."""
        picture = Picture.of(pixels)
        for step in self.steps:
            picture = step(picture)
        return picture

    def read(self, upload: bytes, pages: str | None) -> tuple[Picture, Size]:
        """With the size of the upload as it is shown, which its pixels need not have."""
        with open_image(upload, pages) as page:
            return self.run(page.pixels), page.size

    def batch_of(self, picture: Picture) -> Array:
        batch = picture.tensor()[None]
        if not self.image.accepts_shape(batch.shape):
            raise InputError(
                f"the model's steps make {list(batch.shape)} of an image of {picture.original[0]} "
                f"x {picture.original[1]}, but its layer takes {self.image}."
            )
        return batch.astype(self.image.dtype, copy=False)


def only_input(forward: Saved) -> TensorSpec:
    needed = [spec for spec in forward.inputs if not spec.optional]
    if len(needed) != 1:
        raise TaskError(f"it feeds one image, but the layer takes ({describe_all(needed)}).")
    return needed[0]


def fixed_size(image: TensorSpec) -> Size | None:
    """The width and height of an input with channels first, if it takes no other."""
    if image.shape is None or len(image.shape) != 4 or DYNAMIC in image.shape[2:]:
        return None
    return image.shape[3], image.shape[2]


def unexpected_outputs(forward: Saved, expected: str) -> TaskError:
    return TaskError(f"the layer gives ({describe_all(forward.outputs)}), expected {expected}.")


def is_for_paddlex(materials: Materials) -> bool:
    """Its steps have the names of the older toolkits', but other defaults."""
    has_its_name = (
        materials.settings_file is not None and materials.settings_file.stem == "inference"
    )
    return has_its_name or materials.has_setting("Global.model_name")
