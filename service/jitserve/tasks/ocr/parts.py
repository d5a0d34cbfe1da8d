"""Tells which part of PP-OCR a model is: by its yml, or else by its name and its signature."""

import re
from collections.abc import Iterable
from typing import Literal

from jitserve.tasks.materials import Materials
from jitserve_engines.tensors.signature import DYNAMIC

Shape = tuple[int, ...]
Role = Literal["detector", "recognizer", "page_orientation", "line_orientation"]
"""As `jitserve.toml` spells them."""

TASK = "ocr"
"""Also the name of the model that a repository with one set of parts gains."""
NEEDED: tuple[Role, ...] = ("detector", "recognizer")
OPTIONAL: tuple[Role, ...] = ("page_orientation", "line_orientation")
WORDS = ("det", "rec", "ori", "orientation", "cls", "textline")
"""A part without a yml has one of these in its name."""

_ANGLES: dict[tuple[str, ...], Role] = {
    ("0", "90", "180", "270"): "page_orientation",
    ("0", "180"): "line_orientation",
}
_PLACEHOLDER_WIDTH = 100
"""PaddleOCR 2 declares it for layers that take any width."""


def words_of(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", name.lower()))


def are_parts(names: Iterable[str]) -> bool:
    """Whether they are named like a detector and a recogniser."""
    roles = [words_of(name) & {"det", "rec"} for name in names]
    return {"det"} in roles and {"rec"} in roles


def is_detector(materials: Materials) -> bool:
    if materials.settings_file is not None:
        return bool(materials.setting("PostProcess.name") == "DBPostProcess")
    output = _output_of(materials, "det")
    return len(output) == 4 and output[1] in (1, DYNAMIC) and not set(output[2:]) & {1}


def is_recognizer(materials: Materials) -> bool:
    if materials.settings_file is not None:
        return bool(materials.setting("PostProcess.name") == "CTCLabelDecode")
    return len(_output_of(materials, "rec")) == 3 and input_shape(materials)[2] in (32, 48, DYNAMIC)


def role_by_labels(materials: Materials) -> Role | None:
    """That of a classifier whose yml has angles for labels."""
    labels = materials.setting("PostProcess.Topk.label_list")
    angles = [str(each).removesuffix("_degree") for each in labels] if type(labels) is list else []
    return _ANGLES.get(tuple(angles))


def classifies_angles(materials: Materials) -> bool:
    return role_by_labels(materials) is not None


def is_bare_orientation(materials: Materials) -> bool:
    if materials.settings_file is not None:
        return False
    if _output_of(materials, "ori", "orientation")[1:] == (4,):
        return True
    sizes = {(32, _PLACEHOLDER_WIDTH), (48, 192), (80, 160), (DYNAMIC, DYNAMIC), (48, DYNAMIC)}
    has_two_classes = _output_of(materials, "cls", "textline")[1:] == (2,)
    return has_two_classes and input_shape(materials)[2:] in sizes


def input_shape(materials: Materials) -> Shape:
    """Of `forward`, with any size where the file states none."""
    return materials.forward.inputs[0].shape or (DYNAMIC,) * 4


def loosened_shapes(materials: Materials, is_paddle: bool) -> dict[str, Shape]:
    """The sizes to compile a part with, where it declares others than its own toolkit feeds it.

    Paddle never checks them. An ONNX graph may rely on them, unless they are the placeholder.
    """
    shape = input_shape(materials) if materials.forward.inputs else ()
    if len(shape) != 4 or shape[3] == DYNAMIC or not (is_paddle or shape[3] == _PLACEHOLDER_WIDTH):
        return {}
    if is_recognizer(materials):
        wanted = (*shape[:3], DYNAMIC)
    elif is_detector(materials) or (
        shape[3] == _PLACEHOLDER_WIDTH and is_bare_orientation(materials)
    ):
        wanted = (*shape[:2], DYNAMIC, DYNAMIC)
    else:
        return {}
    return {materials.forward.inputs[0].name: wanted}


def _output_of(materials: Materials, *words: str) -> Shape:
    """Its shape, if a name has one of the words and the layer makes one output of one image."""
    if words_of(f"{materials.model} {materials.folders[-1].name}").isdisjoint(words):
        return ()
    forward = next((each for each in materials.functions if each.name == "forward"), None)
    if forward is None or len(forward.inputs) != 1 or len(forward.outputs) != 1:
        return ()
    shape = input_shape(materials)
    is_image = len(shape) == 4 and shape[1] == 3 and forward.inputs[0].dtype.kind == "f"
    return forward.outputs[0].shape or () if is_image else ()
