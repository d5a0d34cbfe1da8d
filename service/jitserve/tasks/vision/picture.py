"""An image on its way to a layer, and what can be done to it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from jitserve.tasks.documents.page import Size
from jitserve_engines.errors import InputError, TooLargeError
from jitserve_engines.runtime import ledger
from jitserve_engines.tensors.signature import Array

MAX_INPUT_PIXELS = 1 << 26
"""Of what any step makes."""

Colour = tuple[float, float, float]

cv2.setNumThreads(1)  # Its own pool would follow the host's cores, and calls run side by side.


@dataclass(frozen=True)
class Picture:
    """Each pair is for x and then y."""

    pixels: Array
    """As [height, width, 3], whatever `is_planar` says."""
    original: Size
    unpadded: Size
    scale: tuple[float, float] = (1.0, 1.0)
    is_planar: bool = False
    """Whether the layer takes channels first."""

    @classmethod
    def of(cls, pixels: Array) -> Self:
        size = pixels.shape[1], pixels.shape[0]
        return cls(pixels, size, size)

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    def tensor(self) -> Array:
        """Without a batch's axis."""
        with self._room_for(self.size, np.float32):
            pixels = self.pixels.transpose(2, 0, 1) if self.is_planar else self.pixels
            return np.ascontiguousarray(pixels, np.float32)

    def size_times(self, factor: float) -> Size:
        return max(1, round(self.size[0] * factor)), max(1, round(self.size[1] * factor))

    def size_within(self, limits: Size) -> Size:
        """Its short side fits the smaller limit, and its long side the larger."""
        return self.size_times(min(min(limits) / min(self.size), max(limits) / max(self.size)))

    def resized(self, size: Size, interpolation: int = cv2.INTER_LINEAR) -> Self:
        with self._room_for(size, self.pixels.dtype):
            return self._stretched(cv2.resize(self.pixels, size, interpolation=interpolation))

    def resized_by_pillow(self, size: Size, resample: int) -> Self:
        """Unlike OpenCV, it smooths what it shrinks."""
        with self._room_for(size, np.uint8):
            image = Image.fromarray(self.pixels.astype(np.uint8, copy=False))
            return self._stretched(np.asarray(image.resize(size, resample)))

    def scaled(self, x: float, y: float, interpolation: int) -> Self:
        """Samples by those very factors, and not by the ratio of the rounded sizes."""
        width, height = self.size
        x, y = max(x, 1 / width), max(y, 1 / height)
        with self._room_for((round(width * x), round(height * y)), self.pixels.dtype):
            pixels = cv2.resize(self.pixels, None, fx=x, fy=y, interpolation=interpolation)
        return replace(self._stretched(pixels), scale=(self.scale[0] * x, self.scale[1] * y))

    def warped(self, matrix: Array, size: Size) -> Self:
        with self._room_for(size, self.pixels.dtype):
            return replace(self, pixels=cv2.warpAffine(self.pixels, matrix, size))

    def cropped(self, size: Size) -> Self:
        """At its centre."""
        self._require(size, self.size, f"is smaller than their crop of {size[0]} x {size[1]}")
        left, top = ((own - wanted) // 2 for own, wanted in zip(self.size, size, strict=True))
        return replace(self, pixels=self.pixels[top : top + size[1], left : left + size[0]])

    def padded(self, size: Size, fill: Colour = (0, 0, 0), at: Size = (0, 0)) -> Self:
        """`at` is where its top left corner goes."""
        self._require(self.size, size, f"is larger than their padding to {size[0]} x {size[1]}")
        (left, top), (width, height) = at, self.size
        edges = top, size[1] - height - top, left, size[0] - width - left
        with self._room_for(size, self.pixels.dtype):
            pixels = cv2.copyMakeBorder(self.pixels, *edges, cv2.BORDER_CONSTANT, value=fill)
        return replace(self, pixels=pixels)

    def as_floats(self) -> Self:
        with self._room_for(self.size, np.float32):
            return replace(self, pixels=self.pixels.astype(np.float32, copy=False))

    def normalised(self, scale: float, mean: Colour, std: Colour) -> Self:
        matrix = np.column_stack([np.diag(np.divide(scale, std)), -np.divide(mean, std)])
        floats = self.as_floats().pixels
        with self._room_for(self.size, np.float32):
            return replace(self, pixels=cv2.transform(floats, matrix))

    def swapped(self) -> Self:
        """From RGB to BGR, or back. A reversed view would slow the next step several times."""
        with self._room_for(self.size, self.pixels.dtype):
            return replace(self, pixels=cv2.cvtColor(self.pixels, cv2.COLOR_RGB2BGR))

    def _stretched(self, pixels: Array) -> Self:
        x, y = pixels.shape[1] / self.size[0], pixels.shape[0] / self.size[1]
        unpadded = max(1, round(self.unpadded[0] * x)), max(1, round(self.unpadded[1] * y))
        scale = self.scale[0] * x, self.scale[1] * y
        return replace(self, pixels=pixels, unpadded=unpadded, scale=scale)

    def _require(self, inner: Size, outer: Size, problem: str) -> None:
        if inner[0] > outer[0] or inner[1] > outer[1]:
            width, height = self.size
            raise InputError(f"in the model's steps, an image of {width} x {height} {problem}.")

    def _room_for(self, size: Size, dtype: DTypeLike) -> AbstractContextManager[object]:
        if size[0] * size[1] > MAX_INPUT_PIXELS:
            raise TooLargeError(
                f"the model's steps would make {size[0]:,} x {size[1]:,} pixels of this image, and "
                f"the limit is {MAX_INPUT_PIXELS:,}. Send a smaller or less oblong one."
            )
        nbytes = size[0] * size[1] * 3 * np.dtype(dtype).itemsize
        return ledger.reserve(nbytes, "preparing the image")
