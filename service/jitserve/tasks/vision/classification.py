"""Image classification, as PaddleClas and PaddleX do it."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import cv2
import numpy as np
from PIL import Image
from pydantic import BeforeValidator, Field, model_validator

from jitserve.functions.context import Context
from jitserve.tasks.errors import TaskError
from jitserve.tasks.materials import Materials
from jitserve.tasks.sections import Section, read_section, read_steps
from jitserve.tasks.task import Task
from jitserve.tasks.vision.labels import label_of, labels_attribute, read_labels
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

_INTERPOLATIONS: dict[str, dict[str, int]] = {
    "cv2": {
        "nearest": cv2.INTER_NEAREST,
        "linear": cv2.INTER_LINEAR,
        "bilinear": cv2.INTER_LINEAR,
        "bicubic": cv2.INTER_CUBIC,
        "area": cv2.INTER_AREA,
        "lanczos": cv2.INTER_LANCZOS4,
        "lanczos4": cv2.INTER_LANCZOS4,
    },
    "pil": {each.name.lower(): each for each in Image.Resampling}
    | {"linear": Image.Resampling.BILINEAR, "lanczos4": Image.Resampling.LANCZOS},
}
_Lowered = BeforeValidator(lambda value: str(value).lower())


class ResizeImage(Step):
    resize_short: Side | None = None
    size: Sides | None = None
    """Width and height."""
    interpolation: Annotated[str, _Lowered] = "bilinear"
    backend: Annotated[Literal["cv2", "pil"], _Lowered] = "cv2"
    return_numpy: bool = True

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.resize_short is None and self.size is None:
            raise ValueError("it needs resize_short or size")
        if self.interpolation not in _INTERPOLATIONS[self.backend]:
            raise ValueError(f"{self.backend} has no interpolation '{self.interpolation:.40}'")
        return self

    def __call__(self, picture: Picture) -> Picture:
        short = self.resize_short
        size = picture.size_times(short / min(picture.size)) if short else self.size
        assert size is not None
        resize = picture.resized if self.backend == "cv2" else picture.resized_by_pillow
        return resize(size, _INTERPOLATIONS[self.backend][self.interpolation])


class CropImage(Step):
    size: Sides = (224, 224)

    def __call__(self, picture: Picture) -> Picture:
        return picture.cropped(self.size)


_STEPS: dict[str, type[Step]] = {
    each.__name__: each
    for each in (DecodeImage, ResizeImage, CropImage, NormalizeImage, ToCHWImage)
}
_USUAL_STEPS = [{"ResizeImage": {"resize_short": 256}}, "CropImage", "NormalizeImage", "ToCHWImage"]


class _Topk(Section):
    topk: int = Field(5, ge=1)
    label_list: tuple[str, ...] = ()
    class_id_map_file: str | None = None
    delimiter: str = " "


class _PostProcess(Section):
    Topk: _Topk = _Topk()
    main_indicator: Literal["Topk"] = "Topk"
    SavePreLabel: Any = None


@dataclass(frozen=True)
class Category:
    id: int
    label: str
    score: float


class Classifier:
    def __init__(self, materials: Materials) -> None:
        """Without a yml, it takes PaddleClas's usual steps."""
        place = "PreProcess.transform_ops"
        listed = materials.setting(place) if materials.settings else _USUAL_STEPS
        self.steps = Steps(read_steps(_STEPS, listed, place), only_input(materials.forward))
        self.steps.try_out()
        topk = read_section(_PostProcess, materials.setting("PostProcess"), "PostProcess").Topk
        self.top_k = topk.topk
        self.labels = topk.label_list or read_labels(materials)
        shape = materials.forward.outputs[0].shape or (DYNAMIC, DYNAMIC)
        if len(shape) < 2 or set(shape[2:]) - {1}:
            raise unexpected_outputs(materials.forward, "a score for each class")
        if self.labels and shape[1] not in (DYNAMIC, len(self.labels)):
            raise TaskError(f"there are {len(self.labels)} labels for {shape[1]} classes.")

    def prepare(self, pixels: Array) -> Array:
        """One row of the layer's input, from RGB as [height, width, 3]."""
        return np.asarray(self.steps.batch_of(self.steps.run(pixels))[0])

    def best(self, scores: Array, count: int) -> list[Category]:
        order = np.argsort(-scores, kind="stable")[:count].tolist()
        return [Category(n, label_of(self.labels, n), round(float(scores[n]), 6)) for n in order]


def build(materials: Materials) -> Task:
    classifier = Classifier(materials)

    def predict(
        image: Upload,
        top_k: Annotated[int, Field(ge=1)] = classifier.top_k,
        pages: OnePage = None,
        *,
        context: Context,
    ) -> list[Category]:
        """The image's likeliest classes, best first."""
        picture, _ = classifier.steps.read(image, pages)
        scores, *_ = context.call("forward", classifier.steps.batch_of(picture))
        return classifier.best(scores.ravel(), top_k)

    return Task({"predict": predict}, labels_attribute(classifier.labels))
