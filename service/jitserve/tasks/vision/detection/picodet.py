"""Makes boxes from the heads of a PicoDet that was exported without post-processing."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.sections import Section
from jitserve.tasks.vision.detection.boxes import clipped, suppress
from jitserve.tasks.vision.picture import Picture
from jitserve.tasks.vision.steps import Side
from jitserve_engines.tensors.signature import DYNAMIC, Array, TensorSpec

_CANDIDATES_A_CLASS = 200


class _Nms(Section):
    name: str = ""
    score_threshold: float = 0.3
    nms_threshold: float = 0.5
    nms_top_k: int = Field(1000, ge=1)
    keep_top_k: int = Field(100, ge=1)


class _Settings(Section):
    NMS: _Nms = _Nms()
    fpn_stride: list[Side] = Field([8, 16, 32, 64], min_length=1)


def are_heads(outputs: Sequence[TensorSpec]) -> bool:
    """Scores for each level, and then the distributions of its distances."""
    shapes = [spec.shape or () for spec in outputs]
    if len(shapes) % 2 or any(len(shape) != 3 for shape in shapes):
        return False
    pairs = zip(shapes, shapes[len(shapes) // 2 :], strict=False)
    return all(one[1] == other[1] and (other[2] < 0 or other[2] % 4 == 0) for one, other in pairs)


class Heads:
    def __init__(self, materials: Materials, trial: Picture) -> None:
        settings = materials.top_section(_Settings)
        self._nms, self._strides = settings.NMS, settings.fpn_stride
        counts = [(spec.shape or ())[1] for spec in materials.forward.outputs]
        cells = [len(_centres(trial, stride)) for stride in self._strides] * 2
        pairs = zip(counts, cells, strict=False)
        if len(counts) != len(cells) or any(count not in (DYNAMIC, own) for count, own in pairs):
            raise TaskError(f"fpn_stride {self._strides} does not fit heads of {counts} cells.")

    def rows(self, outputs: Sequence[Array], picture: Picture, least_score: float) -> Array:
        """As a layer with post-processing gives them."""
        count = len(self._strides)
        levels = zip(self._strides, outputs[:count], outputs[count:], strict=True)
        found = [self._level(picture, stride, each[0], bins[0]) for stride, each, bins in levels]
        scores, boxes = map(np.concatenate, zip(*found, strict=True))
        floor, rows = max(least_score, self._nms.score_threshold), [np.empty((0, 6))]
        for number in np.flatnonzero((scores > floor).any(0)):
            own = scores[:, number]
            best = np.argsort(-own, kind="stable")[: min(_CANDIDATES_A_CLASS, (own > floor).sum())]
            kept = best[suppress(boxes[best], own[best], lambda *_: self._nms.nms_threshold)]
            kept = kept[: self._nms.keep_top_k]
            original = clipped(boxes[kept], picture.unpadded) / (picture.scale * 2)
            rows.append(np.column_stack([np.full(len(kept), number), own[kept], original]))
        return np.concatenate(rows)

    def _level(
        self, picture: Picture, stride: int, scores: Array, bins: Array
    ) -> tuple[Array, Array]:
        best = np.argsort(-scores.max(1), kind="stable")[: self._nms.nms_top_k]
        logits = bins[best].reshape(len(best), 4, -1).astype(np.float32)
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        distances = weights @ np.arange(logits.shape[-1]) / weights.sum(-1) * stride
        centres = _centres(picture, stride)[best]
        return scores[best], np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])


def _centres(picture: Picture, stride: int) -> Array:
    columns, rows = (np.arange(math.ceil(side / stride)) for side in picture.size)
    return np.asarray((np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 2) + 0.5) * stride)
