"""One form for the results of all image tasks, from which they are drawn and printed."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitserve.tasks.vision.masks import from_png
from jitserve_engines.tensors.signature import Array


@dataclass(frozen=True)
class Mark:
    number: int
    """Its class, or else its position."""
    name: str = ""
    score: float | None = None
    outline: Array | None = None
    """Its corners, each as x and y. None if it is about the whole image."""
    mask: Array | None = None
    """Booleans for the pixels that its outline touches within the image."""
    is_text: bool = False
    """Whether its name was read from the image."""


def marks_of(result: Any) -> list[Mark]:
    """From a task's result, as JSON has it."""
    if isinstance(result, dict) and "classes" in result:
        area = result["width"] * result["height"]
        return [Mark(c["id"], c["label"], c["pixels"] / area) for c in result["classes"]]
    items = result.get("cells", [result]) if isinstance(result, dict) else result
    return [_mark(position, item) for position, item in enumerate(items)]


def mask_in(item: Any) -> Array | None:
    """A segmentation's class ids, or an object's mask."""
    has_one = isinstance(item, dict) and "mask" in item
    return from_png(base64.b64decode(item["mask"])) if has_one else None


def _mark(position: int, item: dict[str, Any]) -> Mark:
    outline, mask = item.get("corners") or item.get("box"), mask_in(item)
    return Mark(
        item.get("id", position),
        item.get("label") or item.get("text", ""),
        item.get("score"),
        None if outline is None else _corners(np.array(outline, float)),
        None if mask is None else mask > 0,
        is_text="text" in item,
    )


def _corners(box: Array) -> Array:
    return box if box.ndim == 2 else box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
