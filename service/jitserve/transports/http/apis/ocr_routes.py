"""PaddleX's `/ocr` and PaddleHub's `/predict/ocr_system`."""

import contextlib
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PlainValidator, WithJsonSchema

from jitserve.transports.http.apis.call import ApiCall, Failure, FieldError
from jitserve.transports.http.apis.files import FileField
from jitserve.transports.http.apis.paddlex_envelope import PaddleXCall
from jitserve.wire.spellings import decode_base64

Share = Annotated[float, Field(ge=0, le=1)]

HUB_NO_MODULE = "111"

_DETECTION_SETTINGS = ("limit_side_len", "limit_type", "thresh", "box_thresh", "unclip_ratio")
_NOT_ASKED = -1
# PaddleHub answers every error with 200. It has no keys, limits or deadlines, so those keep theirs.
_HUB_CODES = {400: "101", 404: HUB_NO_MODULE, 500: "101"}
_HUB_NOT_JSON = "112"
_HUB_MOST_IMAGES = 1000


class Ocr(PaddleXCall):
    """Read the text of an image or a PDF.

    The file's content says what it is, so `fileType` may be left out. All pages are read.
    """

    path: ClassVar[str] = "/ocr"
    task: ClassVar[str] = "ocr"
    function: ClassVar[str] = "read_files"

    file: FileField
    file_type: Literal[0, 1] | None = None
    use_doc_orientation_classify: bool | None = None
    use_doc_unwarping: bool | None = Field(None, description="Only false is understood")
    use_textline_orientation: bool | None = None
    text_det_limit_side_len: Annotated[int, Field(ge=1)] | None = None
    text_det_limit_type: Literal["min", "max"] | None = None
    text_det_thresh: Share | None = None
    text_det_box_thresh: Share | None = None
    text_det_unclip_ratio: Annotated[float, Field(gt=0)] | None = None
    text_rec_score_thresh: Share | None = None
    return_word_box: bool | None = None

    def inputs(self) -> dict[str, Any]:
        if self.use_doc_unwarping:
            raise FieldError("'useDocUnwarping' is true, but this server does not unwarp pages.")
        return {
            "images": [self.file.content],
            "page_orientation": self.use_doc_orientation_classify,
            "line_orientation": self.use_textline_orientation,
            **{name: getattr(self, f"text_det_{name}") for name in _DETECTION_SETTINGS},
            "min_score": 0.0,  # Some fields of the reply have the lines below the threshold too.
            "word_boxes": self.return_word_box,
            "draw": self.draws,
        }

    def result(self, result: Any) -> dict[str, Any]:
        (file,) = result
        sizes = [{"width": page["width"], "height": page["height"]} for page in file["pages"]]
        about = sizes[0] if file["kind"] == "image" else {"numPages": len(sizes), "pages": sizes}
        pages = [self._page(page, file["settings"]) for page in file["pages"]]
        return {"ocrResults": pages, "dataInfo": {"type": file["kind"], **about}}

    def _page(self, page: Any, settings: Any) -> dict[str, Any]:
        pruned = _stages(page, settings) | self._lines(page["lines"], settings["line_orientation"])
        images = {"ocrImage": page["drawn"], "inputImage": page["image"]} if self.draws else {}
        return {"prunedResult": pruned, **images}

    def _lines(self, found: list[Any], were_turned: bool) -> dict[str, Any]:
        threshold = self.text_rec_score_thresh or 0.0
        kept = [line for line in found if line["score"] >= threshold]
        fields = {
            "dt_polys": [_corners(line) for line in found],
            "textline_orientation_angles": [
                int(line["turned"]) if were_turned else _NOT_ASKED for line in found
            ],
            "text_rec_score_thresh": threshold,
            "return_word_box": bool(self.return_word_box),
            "rec_texts": [line["text"] for line in kept],
            "rec_scores": [line["score"] for line in kept],
            "rec_polys": [_corners(line) for line in kept],
            "rec_boxes": [_bounds(line) for line in kept],
        }
        if self.return_word_box:
            fields["text_word"] = [[word["text"] for word in line["words"]] for line in kept]
            fields["text_word_boxes"] = [list(map(_bounds, line["words"])) for line in kept]
        return fields


def _file_or_nothing(text: Any) -> bytes:
    """To PaddleHub, what is no base64 is an image without text."""
    if not isinstance(text, str):
        raise ValueError("it should be a file in base64")
    with contextlib.suppress(ValueError):
        return decode_base64(text)
    return b""


HubImage = Annotated[bytes, PlainValidator(_file_or_nothing), WithJsonSchema({"type": "string"})]


class OcrSystem(ApiCall):
    """Read the text of images in base64.

    One that cannot be decoded has no lines.
    """

    product: ClassVar[str] = "PaddleHub"
    path: ClassVar[str] = "/predict/ocr_system"
    task: ClassVar[str] = "ocr"
    function: ClassVar[str] = "read_files"

    images: list[HubImage] = Field(min_length=1, max_length=_HUB_MOST_IMAGES, fail_fast=True)

    def inputs(self) -> dict[str, Any]:
        return {"images": self.images, "skip_unreadable": True}

    def answer(self, model: str, result: Any) -> Any:
        results = [
            [
                {"text": line["text"], "confidence": line["score"], "text_region": _corners(line)}
                for page in file["pages"]
                for line in page["lines"]
            ]
            for file in result
        ]
        return {"status": "000", "msg": "", "results": results}

    @classmethod
    def refusal(cls, failure: Failure) -> tuple[int, Any]:
        code = _HUB_CODES.get(failure.status, "101")
        is_unread = failure.call is None and not isinstance(failure.error, FieldError)
        if failure.status == 400 and is_unread:
            code = _HUB_NOT_JSON
        status = 200 if failure.status in _HUB_CODES else failure.status
        return status, hub_error(code, failure.message)


def hub_error(code: str, message: str) -> dict[str, str]:
    return {"status": code, "msg": message, "results": ""}


def _stages(page: Any, settings: Any) -> dict[str, Any]:
    """What was done to the page."""
    was_turned = settings["page_orientation"]
    used = {name: settings[name] for name in _DETECTION_SETTINGS if settings[name] is not None}
    fields = {
        "model_settings": {
            "use_doc_preprocessor": was_turned,
            "use_textline_orientation": settings["line_orientation"],
        },
        "text_det_params": used,
        "text_type": "general",
    }
    if was_turned:
        stages = {"use_doc_orientation_classify": True, "use_doc_unwarping": False}
        fields["doc_preprocessor_res"] = {"model_settings": stages, "angle": page["angle"]}
    return fields


def _corners(found: Any) -> list[list[int]]:
    return [[round(x), round(y)] for x, y in found["box"]]


def _bounds(found: Any) -> list[int]:
    xs, ys = zip(*_corners(found), strict=True)
    return [min(xs), min(ys), max(xs), max(ys)]
