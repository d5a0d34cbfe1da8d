"""PaddleX's routes for classification, detection and segmentation."""

import base64
from typing import Annotated, Any, ClassVar

from pydantic import Field

from jitserve.transports.http.apis.files import FileField
from jitserve.transports.http.apis.paddlex_envelope import PaddleXCall
from jitserve.wire.json_writing import tensor_json
from jitserve_engines.runtime import ledger

_BYTES_AN_ID = 8  # Its digits and a comma, and their copy in the reply.
_PIPELINE_TOP_K = 5
_OTHER_CLASSES_THRESHOLD = 0.5

Score = Annotated[float, Field(ge=0, le=1)]


def _renamed(items: list[dict[str, Any]], **ours: str) -> list[dict[str, Any]]:
    return [{theirs: item[key] for theirs, key in ours.items()} for item in items]


class _ImageCall(PaddleXCall):
    function: ClassVar[str] = "predict"

    image: FileField

    @property
    def is_slow_to_answer(self) -> bool:
        return self.draws

    def findings(self, result: Any) -> dict[str, Any]:
        raise NotImplementedError

    def result(self, result: Any) -> dict[str, Any]:
        return self.findings(result) | ({"image": self._drawn(result)} if self.draws else {})

    def _drawn(self, result: Any) -> str:
        from jitserve.tasks.documents import open_image
        from jitserve.tasks.vision.drawing import DRAWN_PIXELS, draw, to_jpeg

        with open_image(self.image.content, enough_pixels=DRAWN_PIXELS) as page:
            return base64.b64encode(to_jpeg(draw(page, result))).decode()


class ImageClassification(_ImageCall):
    """The image's likeliest classes."""

    path: ClassVar[str] = "/image-classification"
    task: ClassVar[str] = "classification"

    topk: Annotated[int, Field(gt=0)] | None = None

    def inputs(self) -> dict[str, Any]:
        return {"image": self.image.content, "top_k": self.topk or _PIPELINE_TOP_K}

    def findings(self, result: Any) -> dict[str, Any]:
        return {"categories": _renamed(result, id="id", name="label", score="score")}


class ObjectDetection(_ImageCall):
    """The objects in an image. `threshold` is a number, or a map by class id."""

    path: ClassVar[str] = "/object-detection"
    task: ClassVar[str] = "object_detection"

    threshold: Score | dict[int, Score] | None = None

    def inputs(self) -> dict[str, Any]:
        limits: dict[str, Any] = {"threshold": self.threshold}
        if isinstance(self.threshold, dict):
            limits = {"threshold": _OTHER_CLASSES_THRESHOLD, "thresholds": self.threshold}
        return {"image": self.image.content, **limits}

    def findings(self, result: Any) -> dict[str, Any]:
        objects = _renamed(result, bbox="box", categoryId="id", categoryName="label", score="score")
        return {"detectedObjects": objects}


class SemanticSegmentation(_ImageCall):
    """The class of each pixel, row by row."""

    path: ClassVar[str] = "/semantic-segmentation"
    task: ClassVar[str] = "segmentation"

    target_size: int | tuple[int, int] | None = None

    @property
    def is_slow_to_answer(self) -> bool:
        return True

    def inputs(self) -> dict[str, Any]:
        return {"image": self.image.content, "target_size": self.target_size}

    def findings(self, result: Any) -> dict[str, Any]:
        from jitserve.tasks.vision.marks import mask_in

        ids = mask_in(result)
        assert ids is not None
        with ledger.reserve(_BYTES_AN_ID * ids.size, "writing the label map"):
            return {"labelMap": tensor_json(ids.ravel()), "size": ids.shape}
