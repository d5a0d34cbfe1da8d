"""Tells which kind of source a `PATH` is. A kind is imported only once it is named."""

import os
import pkgutil
import re

from jitserve.repository.sources.source import Source
from jitserve.settings import SourceSettings
from jitserve_engines.advice import install_advice
from jitserve_engines.errors import LoadError

ARCHIVE_NAME = re.compile(r"(?P<stem>.+)\.(tar(\.gz|\.bz2|\.xz)?|tgz|zip)", re.IGNORECASE)

_BY_SCHEME = {
    "http": "web:Web",
    "https": "web:Web",
    "hf": "hub:Hub",
    "s3": "s3:S3Bucket",
    "gs": "gcs:GcsBucket",
}
# A hub's model as other tools name it, or as a browser shows it. Any ORG/NAME could be a path.
_HUB_MODEL = re.compile(
    r"(?:https://(?:huggingface|hf)\.co/|(?=(?:PaddlePaddle|Xenova|BAAI|sentence-transformers)/))"
    r"(?P<id>[\w.-]+/[\w.-]+)(?:/tree/main)?/?"
)


def open_source(text: str, settings: SourceSettings) -> Source:
    """For `PATH` or `NAME=PATH`. Raises `LoadError` if it is malformed, or lacks its library."""
    name, equals, rest = text.partition("=")
    is_named = bool(equals and name and rest) and "/" not in name and not os.path.lexists(text)
    text = rest if is_named else text
    try:
        kind = pkgutil.resolve_name(f"{__package__}.{_kind_of(text)}")
    except ImportError as error:
        raise LoadError(
            f"{text.partition('://')[0]}:// needs the extra 'remote', since {error.name} is "
            f"missing. {install_advice('remote')}"
        ) from error
    source: Source = kind(text, settings)
    source.name = name if is_named else None
    return source


def _kind_of(text: str) -> str:
    if (hub := _HUB_MODEL.fullmatch(text)) and not os.path.lexists(text.partition("/")[0]):
        raise LoadError(f"{text} is no folder or file. For the hub's model, give hf://{hub['id']}")
    if not (url := re.match(r"\s*([a-z][a-z0-9+]*)://", text, re.IGNORECASE)):
        if "://" in text and not os.path.lexists(text):  # As a path, it would be shown whole.
            raise LoadError(
                "something stands before a source's URL. Expected URL or NAME=URL, "
                "with no quotes, and no / or = in NAME."
            )
        is_file = os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113
        return "archive:Archive" if is_file and ARCHIVE_NAME.fullmatch(text) else "folder:Folder"
    if (scheme := url[1].lower()) not in _BY_SCHEME:
        known = ", ".join(f"{each}://" for each in _BY_SCHEME)
        raise LoadError(f"{scheme}:// is no kind of source. Expected a path, or one of: {known}.")
    return _BY_SCHEME[scheme]
