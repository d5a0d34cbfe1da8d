"""A detector's `predict`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, NotRequired

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict

from jitserve.functions.context import Context
from jitserve.tasks.documents.page import Size
from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.sections import Section, read_steps
from jitserve.tasks.task import Task
from jitserve.tasks.vision.detection.boxes import BOX, CLASS, SCORE, areas, clipped
from jitserve.tasks.vision.detection.layout import Layout
from jitserve.tasks.vision.detection.picodet import Heads, are_heads
from jitserve.tasks.vision.detection.toolkits import toolkit_of
from jitserve.tasks.vision.labels import label_of, labels_attribute, read_labels
from jitserve.tasks.vision.masks import to_png
from jitserve.tasks.vision.picture import Picture
from jitserve.tasks.vision.steps import OnePage, Steps, Upload, unexpected_outputs
from jitserve_engines.tensors.signature import DYNAMIC, Array, TensorSpec

Score = Annotated[float, Field(ge=0, le=1)]

_USUAL_THRESHOLD = 0.5
_PLAIN, _ORDERED, _ROTATED = 6, (7, 8), 10  # Columns of a row.


class Detection(TypedDict):
    id: int
    label: str
    score: float
    box: list[float]
    """x1, y1, x2, y2"""
    corners: NotRequired[list[list[float]]]
    """Of a rotated box, which `box` then encloses."""
    mask: NotRequired[bytes]
    """A grey PNG of the pixels that `box` touches within the image: 255 on the object, else 0."""


class _Settings(Section):
    label_list: tuple[str, ...] = ()
    draw_threshold: Score | dict[int, Score] = _USUAL_THRESHOLD


class Detector:
    def __init__(self, materials: Materials) -> None:
        if not materials.has_setting("Preprocess"):
            raise TaskError("its steps are not known. Put its infer_cfg.yml beside it.")
        toolkit = self._toolkit = toolkit_of(materials)
        needed = [spec for spec in materials.forward.inputs if not spec.optional]
        self._others = [spec for spec in needed if spec.name in toolkit.inputs]
        images = [spec for spec in needed if spec not in self._others]
        if len(images) != 1:
            known = ", ".join(toolkit.inputs)
            names = ", ".join(spec.name for spec in needed)
            raise TaskError(f"it feeds an image and any of {known}, but the layer takes {names}.")
        listed = read_steps(toolkit.steps, materials.setting("Preprocess"), "Preprocess")
        self.steps = Steps(listed, images[0])
        trial = self.steps.try_out()
        self._check_others(trial)
        self._read_outputs(materials, trial)
        settings = materials.top_section(_Settings)
        self.labels = settings.label_list or read_labels(materials)
        stated = settings.draw_threshold
        self.threshold = _USUAL_THRESHOLD if isinstance(stated, dict) else stated
        self.thresholds = stated if isinstance(stated, dict) else {}
        self._layout = materials.top_section(Layout)

    def inputs(self, picture: Picture) -> dict[str, Array]:
        others = {spec.name: self._other(spec, picture) for spec in self._others}
        return {self.steps.image.name: self.steps.batch_of(picture), **others}

    def detections(
        self,
        outputs: Sequence[Array],
        picture: Picture,
        size: Size,
        threshold: float,
        thresholds: Mapping[int, float],
    ) -> list[Detection]:
        """Best first, or in reading order if the model gives one. `size` is the upload's."""
        rows = self._rows(outputs, picture, min([threshold, *thresholds.values()]))
        points = slice(2, _ROTATED) if rows.shape[1] == _ROTATED else BOX
        extent = (1, 1) if self._toolkit.gives_fractions else picture.original
        rows[:, points] *= np.resize(np.divide(size, extent), points.stop - points.start)
        least = [thresholds.get(number, threshold) for number in rows[:, CLASS].tolist()]
        is_found = (rows[:, SCORE] > least) & (rows[:, CLASS] >= 0) & np.isfinite(rows).all(1)
        kept = np.flatnonzero(is_found)
        if self._toolkit.tidies_boxes:
            if points == BOX:
                kept = kept[self._layout.kept(rows[kept], self.labels, size)]
                rows[kept, BOX] = self._layout.grown(rows[kept])
                kept = kept[areas(clipped(rows[kept, BOX], size)) > 0]
            rows[:, points] = clipped(rows[:, points], size)
        masks = None if self._masks is None else outputs[self._masks]
        return [
            self._described(rows[n], points, None if masks is None else masks[n], size)
            for n in kept[_order(rows[kept])]
        ]

    def _rows(self, outputs: Sequence[Array], picture: Picture, least_score: float) -> Array:
        if self._heads is not None:
            return self._heads.rows(outputs, picture, least_score)
        rows = outputs[self._boxes]
        if rows.size < _PLAIN:  # Paddle 1 gives [[-1]] for nothing.
            return np.empty((0, _PLAIN))
        count = None if self._count is None else int(outputs[self._count].sum())
        return rows.reshape(-1, rows.shape[-1])[:count].astype(float)

    def _described(self, row: Array, points: slice, mask: Array | None, size: Size) -> Detection:
        number, corners = int(row[CLASS]), row[points].round(2).reshape(-1, 2)
        found = Detection(
            id=number,
            label=label_of(self.labels, number),
            score=round(float(row[SCORE]), 6),
            box=np.append(corners.min(0), corners.max(0)).tolist(),
        )
        if points != BOX:
            found["corners"] = corners.tolist()
        if mask is not None:
            found["mask"] = to_png(_within_box(mask, found["box"], size))
        return found

    def _other(self, spec: TensorSpec, picture: Picture) -> Array:
        values = np.array(self._toolkit.inputs[spec.name](picture), spec.dtype)
        return values if spec.shape is not None and len(spec.shape) == 1 else values[None]

    def _check_others(self, trial: Picture) -> None:
        for spec in self._others:
            if not spec.accepts_shape(shape := self._other(spec, trial).shape):
                raise TaskError(f"it feeds {spec.name} as {list(shape)}, but the layer has {spec}.")

    def _read_outputs(self, materials: Materials, trial: Picture) -> None:
        """They are told apart by their types, since converters rename and reorder them."""
        outputs = materials.forward.outputs
        is_raw = materials.setting("arch") in ("PicoDet", "GFL") and are_heads(outputs)
        self._heads = Heads(materials, trial) if is_raw else None
        boxes = next((n for n, spec in enumerate(outputs) if _holds_rows(spec)), None)
        if boxes is None and not is_raw:
            expected = "rows of a class, a score and a box. Export it with its post-processing"
            raise unexpected_outputs(materials.forward, expected)
        self._boxes = boxes or 0
        ranks = {len(s.shape or [1]): n for n, s in enumerate(outputs) if s.dtype.kind in "iub"}
        self._count, self._masks = ranks.get(1), ranks.get(3)


def _holds_rows(spec: TensorSpec) -> bool:
    shape = spec.shape or (DYNAMIC, DYNAMIC)
    widths = (_PLAIN, *_ORDERED, _ROTATED)
    fits = shape[-1] in (*widths, DYNAMIC) if len(shape) == 2 else shape[2:] == (_PLAIN,)
    return spec.dtype.kind == "f" and fits


def _order(rows: Array) -> Array:
    if rows.shape[1] in _ORDERED:
        return np.lexsort((-rows[:, -1], rows[:, _PLAIN]))
    return np.argsort(-rows[:, SCORE], kind="stable")


def _within_box(mask: Array, box: Sequence[float], size: Size) -> Array:
    """`mask` spans the whole image, at any resolution."""
    picks = []
    for start, end, side, own in zip(box[:2], box[2:], size, mask.shape[::-1], strict=True):
        first = int(np.clip(start, 0, side - 1))
        picks.append(np.arange(first, int(np.clip(np.ceil(end), first + 1, side))) * own // side)
    return np.asarray((mask > 0)[np.ix_(picks[1], picks[0])] * np.uint8(255))


def build(materials: Materials) -> Task:
    detector = Detector(materials)

    def predict(
        image: Upload,
        threshold: Score | None = None,
        thresholds: Annotated[dict[int, Score] | None, Field(description="By class id")] = None,
        pages: OnePage = None,
        *,
        context: Context,
    ) -> list[Detection]:
        """The objects that score above the threshold, which is the model's own unless given."""
        by_class = {**(detector.thresholds if threshold is None else {}), **(thresholds or {})}
        least = detector.threshold if threshold is None else threshold
        picture, size = detector.steps.read(image, pages)
        outputs = context.call("forward", **detector.inputs(picture))
        return detector.detections(outputs, picture, size, least, by_class)

    return Task({"predict": predict}, labels_attribute(detector.labels))
