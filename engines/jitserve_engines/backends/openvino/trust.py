"""Remembers for which input shapes OpenVINO was seen to answer as onnxruntime does."""

import enum
import threading
from collections.abc import Sequence

from jitserve_engines.tensors.signature import Array, Shapes

CHECKED_CALLS = 2
"""How many calls with new shapes onnxruntime answers, at least."""

_MOST_SHAPES = 8192


class Standing(enum.Enum):
    NEW = enum.auto()
    """Only onnxruntime answers, since OpenVINO accepts some sizes that do not fit each other."""
    VALID = enum.auto()
    """Both answer, and are compared. Shapes that never come again thus cost nothing more."""
    TRUSTED = enum.auto()


def is_varied(inputs: Sequence[Array]) -> bool:
    """Agreement on a blank image or a row of padding proves little."""
    sizable = [array for array in inputs if array.size > 1]
    return not sizable or any(array.min() != array.max() for array in sizable)


class Trust:
    """Shared by an engine's clones. Thread-safe."""

    def __init__(self) -> None:
        self._standings: dict[Shapes, Standing] = {}
        self._lock = threading.Lock()
        self._lost = False

    def standing(self, shapes: Shapes) -> Standing:
        return self._standings.get(shapes, Standing.NEW)

    def raise_to(self, shapes: Shapes, standing: Standing) -> None:
        with self._lock:
            if self._lost:
                return
            self._standings.pop(shapes, None)
            if len(self._standings) >= _MOST_SHAPES:
                del self._standings[next(iter(self._standings))]
            self._standings[shapes] = standing

    def lose(self) -> None:
        """From now on, all shapes are new."""
        with self._lock:
            self._lost = True
            self._standings.clear()
