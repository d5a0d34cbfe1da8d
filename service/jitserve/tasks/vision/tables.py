"""Table structure, as SLANet and SLANeXt give it."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jitserve.functions.context import Context
from jitserve.tasks.documents.page import Size
from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.sections import Section, read_section, read_steps
from jitserve.tasks.task import Task, strings_attribute
from jitserve.tasks.vision.picture import Picture
from jitserve.tasks.vision.steps import (
    DecodeImage,
    NormalizeImage,
    OnePage,
    Side,
    Sides,
    Step,
    Steps,
    ToCHWImage,
    Upload,
    only_input,
    unexpected_outputs,
)
from jitserve_engines.tensors.signature import DYNAMIC, Array

_CELL_STARTS = ("<td>", "<td", "<td></td>")
_BOX_WIDTHS = (4, 8)
_USUAL_TOKENS = [
    *("<thead>", "</thead>", "<tbody>", "</tbody>", "<tr>", "</tr>", "<td>", "<td", ">", "</td>"),
    *(f' {span}="{count}"' for span in ("colspan", "rowspan") for count in range(2, 21)),
]


class DecodeAsBgr(DecodeImage):
    img_mode: Literal["RGB", "BGR"] = "BGR"


class ResizeTableImage(Step):
    max_len: Side = 488
    resize_bboxes: bool = False
    infer_mode: bool = False

    def __call__(self, picture: Picture) -> Picture:
        return picture.resized(picture.size_times(self.max_len / max(picture.size)))


class PaddingTableImage(Step):
    size: Sides = (488, 488)
    """Height and width."""

    def __call__(self, picture: Picture) -> Picture:
        return picture.padded(self.size[::-1])


_STEPS: dict[str, type[Step]] = {"DecodeImage": DecodeAsBgr} | {
    each.__name__: each
    for each in (ResizeTableImage, NormalizeImage, PaddingTableImage, ToCHWImage)
}


class _PostProcess(Section):
    name: Literal["TableLabelDecode"] = "TableLabelDecode"
    character_dict: list[str] = _USUAL_TOKENS
    merge_no_span_structure: bool = True

    @property
    def tokens(self) -> list[str]:
        """Those between the start and the end."""
        if not self.merge_no_span_structure:
            return self.character_dict
        kept = [token for token in self.character_dict if token != "<td>"]
        return kept if "<td></td>" in kept else [*kept, "<td></td>"]


@dataclass(frozen=True)
class Cell:
    box: list[float]
    """x1, y1, x2, y2"""


@dataclass(frozen=True)
class Table:
    html: str
    """Its cells are empty."""
    cells: list[Cell]
    """One for each `td`, in order."""
    score: float
    complete: bool
    """False if the table has more tokens than the model can give."""


class TableReader:
    def __init__(self, materials: Materials) -> None:
        """Without a yml, it takes SLANet's steps and tokens."""
        place = "PreProcess.transform_ops"
        listed = read_steps(
            _STEPS, materials.setting(place) if materials.settings else [*_STEPS], place
        )
        if not any(isinstance(step, DecodeImage) for step in listed):
            listed.insert(0, DecodeAsBgr())
        self._steps = Steps(listed, only_input(materials.forward))
        self._steps.try_out()
        ending = read_section(_PostProcess, materials.setting("PostProcess"), "PostProcess")
        self.tokens = ending.tokens
        self._check_outputs(materials)
        name = str(materials.setting("Global.model_name") or materials.model)
        self._boxes_span_padding = not re.search("slanet(?![_-]?plus)", name, re.IGNORECASE)

    def predict(self, image: Upload, pages: OnePage = None, *, context: Context) -> Table:
        """The rows and cells of a table that fills the image."""
        picture, size = self._steps.read(image, pages)
        outputs = context.call("forward", self._steps.batch_of(picture))
        scores, *boxes = sorted((each[0] for each in outputs), key=lambda each: -each.shape[-1])
        return self.decode(scores, boxes[0] if boxes else None, picture, size)

    def decode(self, scores: Array, boxes: Array | None, picture: Picture, size: Size) -> Table:
        numbers, end = scores.argmax(1), len(self.tokens) + 1
        ends = np.flatnonzero(numbers[1:] == end) + 1
        kept = [n for n in range(min(ends, default=len(numbers))) if 0 < numbers[n] < end]
        tokens = {n: self.tokens[numbers[n] - 1] for n in kept}
        starts = [n for n, token in tokens.items() if token in _CELL_STARTS]
        return Table(
            f"<html><body><table>{''.join(tokens.values())}</table></body></html>",
            [] if boxes is None else self._cells(boxes[starts], picture, size),
            round(float(scores[kept].max(1).mean()), 6) if kept else 0.0,
            complete=len(ends) > 0,
        )

    def _cells(self, boxes: Array, picture: Picture, size: Size) -> list[Cell]:
        extent = np.array(size, float)
        if self._boxes_span_padding:
            extent *= np.divide(picture.size, picture.original) / picture.scale[np.argmax(size)]
        corners = (boxes.reshape(-1, boxes.shape[1] // 2, 2) * extent).clip(0, size)
        return list(map(Cell, np.hstack([corners.min(1), corners.max(1)]).round(2).tolist()))

    def _check_outputs(self, materials: Materials) -> None:
        shapes = [spec.shape or (DYNAMIC,) * 3 for spec in materials.forward.outputs]
        classes = [shape[-1] for shape in shapes if shape[-1] not in _BOX_WIDTHS]
        if len(shapes) > 2 or not classes or any(len(shape) != 3 for shape in shapes):
            raise unexpected_outputs(materials.forward, "boxes and the scores of tokens")
        if max(classes) not in (DYNAMIC, count := len(self.tokens) + 2):
            raise TaskError(f"there are {count} tokens for {max(classes)} classes.")


def build(materials: Materials) -> Task:
    reader = TableReader(materials)
    return Task({"predict": reader.predict}, [strings_attribute("tokens", reader.tokens)])
