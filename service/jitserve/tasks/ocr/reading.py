"""The task `ocr`, which reads whole files with the parts that its settings name."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from jitserve.core.errors import CallError
from jitserve.functions.context import Context, steps_of
from jitserve.functions.hints import Parts
from jitserve.tasks.documents import open_document
from jitserve.tasks.materials import Materials
from jitserve.tasks.ocr.boxes import Thresholds
from jitserve.tasks.ocr.detection import Chance, LimitType, limited_scale
from jitserve.tasks.ocr.forward import forward_of
from jitserve.tasks.ocr.job import Job
from jitserve.tasks.ocr.page import PageReader
from jitserve.tasks.ocr.parts import NEEDED, OPTIONAL, Role
from jitserve.tasks.ocr.results import File, Line, Settings
from jitserve.tasks.ocr.search import Search
from jitserve.tasks.task import Task
from jitserve.tasks.vision.steps import Upload
from jitserve_engines.errors import InputError, TooLargeError, UnavailableError


def _as_range(pages: Any) -> Any:
    """JSON may have a number, or a list of them."""
    if isinstance(pages, list):
        return ",".join(map(str, pages))
    return str(pages) if type(pages) is int else pages


Pages = Annotated[
    str | None, BeforeValidator(_as_range), Field(description="Such as 0-4,7,9-, counted from 0")
]

_THRESHOLDS = Thresholds(0.3, 0.5, 1.6, use_dilation=True, score_mode="slow")
"""For any detector, as PaddleX's pipeline has its own too. `fast` would drop curved lines."""


def build(materials: Materials) -> Task:
    named = {role: materials.options.get(role) for role in (*NEEDED, *OPTIONAL)}
    reader = _Reader({role: name for role, name in named.items() if name})
    return Task({"read": reader.read, "read_files": reader.read_files})


@dataclass(frozen=True)
class _Reader:
    parts: Mapping[Role, str]
    """The names of their models. Each request takes the versions that serve when it starts."""

    def read(
        self, image: Upload, min_score: Chance = 0.5, pages: Pages = None, *, context: Context
    ) -> Parts[Line]:
        """The lines of text in an image, a TIFF or a PDF, in reading order.

        As a stream, it has an event for each page.
        """
        with open_document(image, pages) as document:
            job = Job(context, self._page_reader(context, _THRESHOLDS), min_score)
            with contextlib.closing(job.pages(document)) as read:
                for page in read:
                    yield [Line(each.text, each.box, each.score, each.page) for each in page.lines]

    def read_files(
        self,
        images: list[Upload],
        skip_unreadable: bool = False,
        page_orientation: bool | None = None,
        line_orientation: bool | None = None,
        limit_side_len: Annotated[int, Field(ge=1)] | None = None,
        limit_type: LimitType | None = None,
        thresh: Chance | None = None,
        box_thresh: Chance | None = None,
        unclip_ratio: Annotated[float, Field(ge=0, le=10)] | None = None,
        min_score: Chance = 0.5,
        word_boxes: bool = False,
        draw: bool = False,
        pages: Pages = None,
        *,
        context: Context,
    ) -> list[File]:
        """As `read`, page by page and with PaddleOCR's options."""
        given = {"thresh": thresh, "box_thresh": box_thresh, "unclip_ratio": unclip_ratio}
        stated: dict[str, Any] = {key: each for key, each in given.items() if each is not None}
        thresholds, limit = replace(_THRESHOLDS, **stated), None
        if limit_side_len or limit_type:
            limit = limit_side_len or (960 if limit_type == "max" else 64), limit_type or "min"
        reader = self._page_reader(context, thresholds, limit, page_orientation, line_orientation)
        settings = Settings(
            page_orientation=reader.page_orientation is not None,
            line_orientation=reader.line_orientation is not None,
            limit_side_len=limit[0] if limit else None,
            limit_type=limit[1] if limit else None,
            **{key: getattr(thresholds, key) for key in given},
        )
        job = Job(context, reader, min_score, word_boxes, draw)

        def read_file(image: bytes) -> File:
            try:
                with open_document(image, pages) as document:
                    return File(document.kind, settings, list(job.pages(document)))
            except InputError as error:
                if not skip_unreadable or isinstance(error, TooLargeError):
                    raise
                return File(None, settings, [])

        return list(map(read_file, images))

    def _page_reader(
        self,
        context: Context,
        thresholds: Thresholds,
        limit: tuple[int, LimitType] | None = None,
        turns_page: bool | None = None,
        turns_lines: bool | None = None,
    ) -> PageReader:
        def bound(role: Role, method: str) -> Any:
            name = f"{self.parts[role]}.forward"
            return partial(getattr(steps_of(context, name), method), forward_of(context, name))

        def orientation(role: Role, is_wanted: bool | None) -> Any:
            if is_wanted and role not in self.parts:
                raise InputError(f"no {role.replace('_', ' ')} model is served beside this one.")
            if role in self.parts and is_wanted is not False:
                with contextlib.suppress(UnavailableError, CallError):  # It has just gone.
                    return bound(role, "chances")
            return None

        search = Search(bound("detector", "chances"), thresholds)
        return PageReader(
            search.boxes
            if limit is None
            else lambda pixels: search.boxes_at(pixels, limited_scale(pixels.shape[:2], *limit)),
            bound("recognizer", "read"),
            orientation("page_orientation", turns_page),
            orientation("line_orientation", turns_lines),
            turns_page is not False,
            turns_lines is not False,
        )
