"""The task of a text recogniser, which reads an image of one line."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from jitserve.functions.context import Context
from jitserve.tasks.documents import open_image
from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.ocr.alphabet import find_alphabet
from jitserve.tasks.ocr.forward import forward_of
from jitserve.tasks.ocr.lines import Recognizer
from jitserve.tasks.ocr.parts import input_shape, words_of
from jitserve.tasks.sections import Section, read_section, read_steps
from jitserve.tasks.task import Task, strings_attribute
from jitserve.tasks.vision.steps import (
    DecodeImage,
    OnePage,
    Side,
    Upload,
    only_input,
    unexpected_outputs,
)
from jitserve_engines.tensors.signature import DYNAMIC

_ENOUGH_PIXELS = 4_000_000


class RecResizeImg(Section):
    image_shape: tuple[Annotated[int, Field(ge=3, le=3)], Side, Side]
    """Channels, height, and the least width."""
    eval_mode: bool = False


_STEPS: dict[str, type[Section]] = {"DecodeImage": DecodeImage, "RecResizeImg": RecResizeImg}


class _PostProcess(Section):
    name: Literal["CTCLabelDecode"] = "CTCLabelDecode"
    character_dict: tuple[str, ...] = ()
    use_space_char: bool = True
    """The number of classes tells."""


@dataclass(frozen=True)
class Text:
    text: str
    score: float


def build(materials: Materials) -> Task:
    image, place = only_input(materials.forward), "PreProcess.transform_ops"
    steps = read_steps(_STEPS, materials.setting(place) or [], place)
    shapes = [step.image_shape for step in steps if isinstance(step, RecResizeImg)]
    _, height, narrowest = shapes[0] if shapes else (3, _usual_height(materials), 320)
    rows, *_, width = input_shape(materials)
    if not image.accepts_shape((1, 3, height, narrowest if width == DYNAMIC else width)):
        raise TaskError(f"its steps make lines {height} pixels high, but its layer takes {image}.")
    output = materials.forward.outputs[0].shape or (DYNAMIC,) * 3
    if len(output) != 3:
        raise unexpected_outputs(materials.forward, "chances as [batch, steps, classes]")
    listed = read_section(
        _PostProcess, materials.setting("PostProcess"), "PostProcess"
    ).character_dict
    alphabet = find_alphabet(materials, listed, output[2])
    recognizer = Recognizer(
        classes=["", *alphabet, *[" "] * (output[2] != len(alphabet) + 1)],
        height=height,
        fixed_width=None if width == DYNAMIC else width,
        takes_batches=rows == DYNAMIC,
        is_bgr=all(step.img_mode == "BGR" for step in steps if isinstance(step, DecodeImage)),
    )

    def predict(image: Upload, pages: OnePage = None, *, context: Context) -> Text:
        """The text in an image of one line."""
        with open_image(image, pages, _ENOUGH_PIXELS) as page:
            (reading,) = recognizer.read(forward_of(context), [page.pixels], narrowest)
        return Text(reading.text, round(reading.score, 4))

    attributes = [strings_attribute("alphabet", alphabet)]
    return Task({"predict": predict}, attributes, role="recognizer", steps=recognizer)


def _usual_height(materials: Materials) -> int:
    """PP-OCRv3 raised it from 32."""
    if (declared := input_shape(materials)[2]) != DYNAMIC:
        return declared
    return 32 if words_of(materials.model) & {"v1", "v2", "ocrv2", "ppocrv2"} else 48
