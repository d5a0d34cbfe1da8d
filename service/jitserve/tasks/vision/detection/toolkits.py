"""The steps and inputs of each toolkit that writes a `Preprocess` list."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import Field

from jitserve.tasks.materials import Materials
from jitserve.tasks.vision.picture import Picture
from jitserve.tasks.vision.steps import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Channels,
    Side,
    Sides,
    Spreads,
    Step,
    is_for_paddlex,
)

Interpolation = Annotated[int, Field(ge=0, le=4)]
"""In OpenCV's numbering."""

_GREY = (127.5, 127.5, 127.5)


class Resize(Step):
    target_size: Sides
    """Height and width."""
    keep_ratio: bool = True
    interp: Interpolation = cv2.INTER_LINEAR
    image_shape: Any = None

    def __call__(self, picture: Picture) -> Picture:
        if not self.keep_ratio:
            return picture.resized(self.target_size[::-1], self.interp)
        return _scaled_within(picture, min(self.target_size), max(self.target_size), self.interp)


class NormalizeImage(Step):
    mean: Channels = IMAGENET_MEAN
    std: Spreads = IMAGENET_STD
    is_scale: bool = True
    norm_type: Literal["mean_std", "none"] = "mean_std"
    is_channel_first: bool = False

    def __call__(self, picture: Picture) -> Picture:
        scale = 1 / 255 if self.is_scale else 1
        if self.norm_type == "none":
            return picture.normalised(scale, (0, 0, 0), (1, 1, 1))
        return picture.normalised(scale, self.mean, self.std)


class Permute(Step):
    to_bgr: bool = False
    channel_first: bool = True

    def __call__(self, picture: Picture) -> Picture:
        return replace(picture.swapped() if self.to_bgr else picture, is_planar=self.channel_first)


class Pad(Step):
    size: Sides
    """Height and width."""
    fill_value: Channels = (114, 114, 114)

    def __call__(self, picture: Picture) -> Picture:
        return picture.as_floats().padded(self.size[::-1], self.fill_value)


class PadStride(Step):
    stride: int = Field(0, le=4096)

    def __call__(self, picture: Picture) -> Picture:
        stride = max(1, self.stride)
        width, height = (math.ceil(side / stride) * stride for side in picture.size)
        return picture.padded((width, height))


class LetterBoxResize(Step):
    target_size: Sides
    """Height and width."""

    def __call__(self, picture: Picture) -> Picture:
        height, width = self.target_size
        ratio = min(width / picture.size[0], height / picture.size[1])
        inner = picture.resized(picture.size_times(ratio), cv2.INTER_AREA)
        corner = (width - inner.size[0]) // 2, (height - inner.size[1]) // 2
        return replace(inner.padded((width, height), _GREY, corner), scale=(ratio, ratio))


class WarpAffine(Step):
    """The layer itself takes its boxes back to the original's pixels."""

    keep_res: bool = False
    pad: int = Field(31, ge=0, lt=4096)
    input_h: Side = 512
    input_w: Side = 512
    scale: float = 0.4
    shift: float = 0.1
    down_ratio: int = 4

    def __call__(self, picture: Picture) -> Picture:
        width, height = picture.size
        if self.keep_res:
            size = (width | self.pad) + 1, (height | self.pad) + 1
            zoom, centre = 1.0, np.floor_divide(picture.size, 2)
        else:
            size = self.input_w, self.input_h
            zoom, centre = self.input_w / max(width, height), np.divide(picture.size, 2)
        matrix = np.column_stack([np.eye(2) * zoom, np.divide(size, 2) - zoom * centre])
        return picture.swapped().warped(matrix, size)


class PaddleXResize(Resize):
    keep_ratio: bool = False
    interp: Interpolation = cv2.INTER_CUBIC

    def __call__(self, picture: Picture) -> Picture:
        size = picture.size_within(self.target_size) if self.keep_ratio else self.target_size[::-1]
        return picture.resized(size, self.interp)


class PaddleXNormalize(NormalizeImage):
    def __call__(self, picture: Picture) -> Picture:
        """It applies the mean and the deviation even with `norm_type: none`."""
        return picture.normalised(1 / 255 if self.is_scale else 1, self.mean, self.std)


class PaddleXPad(Pad):
    fill_value: Channels = _GREY


class PaddleXPadStride(PadStride):
    stride: int = Field(32, le=4096)


class PaddleXWarpAffine(WarpAffine):
    keep_res: bool = True


class FluidResize(Step):
    target_size: Side
    max_size: int = Field(0, ge=0, le=4096)
    interp: Interpolation = cv2.INTER_LINEAR
    use_cv2: bool = True
    image_shape: Any = None
    resize_box: bool = False

    def __call__(self, picture: Picture) -> Picture:
        resize = picture.resized if self.use_cv2 else picture.resized_by_pillow
        return self._padded(resize((self.target_size, self.target_size), self.interp))

    def _padded(self, picture: Picture) -> Picture:
        if not self.max_size or self.image_shape is None:
            return picture
        return picture.padded((self.max_size, self.max_size))


class FluidResizeByRatio(FluidResize):
    def __call__(self, picture: Picture) -> Picture:
        if not self.max_size:
            return super().__call__(picture)
        return self._padded(_scaled_within(picture, self.target_size, self.max_size, self.interp))


def _scaled_within(picture: Picture, short: int, long: int, interpolation: int) -> Picture:
    factor = short / min(picture.size)
    if round(factor * max(picture.size)) > long:
        factor = long / max(picture.size)
    return picture.scaled(factor, factor, interpolation)


@dataclass(frozen=True)
class Toolkit:
    steps: Mapping[str, type[Step]]
    inputs: Mapping[str, Callable[[Picture], Sequence[float]]]
    """What a layer may take beside the image, by name."""
    gives_fractions: bool = False
    """Whether its boxes are from 0 to 1."""
    tidies_boxes: bool = False
    """Whether it has the rules of `layout`, and clips boxes to the image."""


_DETECTION = Toolkit(
    {
        each.__name__: each
        for each in (Resize, NormalizeImage, Permute, Pad, PadStride, LetterBoxResize, WarpAffine)
    },
    {
        "scale_factor": lambda picture: picture.scale[::-1],
        "im_shape": lambda picture: picture.unpadded[::-1],
    },
)
_PADDLEX_STEPS: dict[str, type[Step]] = {
    "Resize": PaddleXResize,
    "NormalizeImage": PaddleXNormalize,
    "Pad": PaddleXPad,
    "PadStride": PaddleXPadStride,
    "WarpAffine": PaddleXWarpAffine,
}
_PADDLEX = replace(_DETECTION, steps={**_DETECTION.steps, **_PADDLEX_STEPS}, tidies_boxes=True)
_FLUID_INPUTS: dict[str, Callable[[Picture], Sequence[float]]] = {
    "im_size": lambda picture: picture.original[::-1],
    "im_shape": lambda picture: (*picture.original[::-1], 1),
    "im_info": lambda picture: (*picture.size[::-1], picture.scale[0]),
    "scale_factor": lambda picture: picture.scale * 2,
}


def toolkit_of(materials: Materials) -> Toolkit:
    """`mode: fluid` does not tell: PaddleDetection 2 went on writing it with its new steps."""
    if not any(map(materials.has_setting, ("with_background", "use_python_inference"))):
        return _PADDLEX if is_for_paddlex(materials) else _DETECTION
    arch = materials.setting("arch")
    keeps_ratio = arch in ("RCNN", "RetinaNet", "FCOS")
    steps: dict[str, type[Step]] = {
        **_DETECTION.steps,
        "Resize": FluidResizeByRatio if keeps_ratio else FluidResize,
        "Normalize": NormalizeImage,
    }
    return Toolkit(steps, _FLUID_INPUTS, gives_fractions=arch in ("SSD", "Face"))
