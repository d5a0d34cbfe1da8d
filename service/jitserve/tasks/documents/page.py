"""A page's pixels, and the limit on their number."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jitserve_engines.errors import TooLargeError

MAX_PIXELS = 250_000_000
"""Of one page. The largest phone photos have 200 million."""

Pixels = NDArray[np.uint8]
Size = tuple[int, int]
"""Width and height."""


@dataclass(frozen=True)
class Page:
    number: int
    """From 0."""
    pixels: Pixels
    """RGB, as [height, width, 3], turned as a viewer shows them. They may be read-only."""
    size: Size
    """Of the upload as it is shown. The pixels may have been decoded at another size."""

    @property
    def scale(self) -> NDArray[np.float64]:
        """Multiply an x and y of the pixels by this, for those of the upload."""
        return np.asarray(np.divide(self.size, self.pixels.shape[1::-1]))


def check_pixels(size: Size, what: str) -> None:
    width, height = size
    if width * height > MAX_PIXELS:
        raise TooLargeError(
            f"{what} has {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS:,}. "
            "Send a smaller one."
        )
