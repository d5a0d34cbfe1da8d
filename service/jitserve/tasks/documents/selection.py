"""Which of a document's pages a request asks for."""

import re

from jitserve_engines.errors import InputError, TooLargeError

MAX_PAGES = 500
"""That one request reads."""

_LONGEST_TEXT = 4096
_RANGE = re.compile(r"(\d{1,9})(?:\s*([-\N{EN DASH}])\s*(\d{1,9})?)?")


def select_pages(pages: str | None, count: int) -> list[int]:
    """`pages` is like `0-4,7,9-`. Ranges include both ends, and stop at the last page."""
    if len(pages or "") > _LONGEST_TEXT:
        raise TooLargeError(f"'pages' has over {_LONGEST_TEXT} characters. Use ranges, as in 0-4.")
    parts = {part.strip() for part in re.split("[,;]", pages or "")} - {""}
    ranges = [_range(part, count) for part in parts] or [range(count)]
    chosen: set[int] = set()
    for each in ranges:
        chosen.update(each[: MAX_PAGES + 1])
        if len(chosen) > MAX_PAGES:
            raise TooLargeError(
                f"the file has {count:,} pages, and a request reads at most {MAX_PAGES}. "
                f"Ask for some at a time, as in pages=0-{MAX_PAGES - 1}."
            )
    return sorted(chosen)


def _range(part: str, count: int) -> range:
    match = _RANGE.fullmatch(part)
    if match is None or (match[3] and int(match[3]) < int(match[1])):
        raise InputError(
            f"'pages' has {part[:40]!r}, which is no page or rising range. Write it like 0-4,7,9-"
        )
    first, dash, last = int(match[1]), match[2], match[3]
    if first >= count:
        raise InputError(
            f"'pages' asks for page {first}, but the file's last is {count - 1}. "
            "Pages count from 0."
        )
    stop = first + 1 if not dash else int(last) + 1 if last else count
    return range(first, min(stop, count))
