"""Puts lines in reading order: row by row, but column by column where prose stands side by side.

A gutter alone cannot tell a newspaper from a receipt, so what the lines say decides.
"""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jitserve.tasks.ocr.boxes import heights, rotation, slant
from jitserve.tasks.ocr.decoding import is_wide
from jitserve_engines.tensors.signature import Array

_MARGIN = 0.3
"""By this share of its height, a box is wider than its print at each end."""
_SET_APART = 3
"""A header or footer is at least so many heights from the text, from middle to middle."""


class _Line(NamedTuple):
    left: float
    right: float
    middle: float
    height: float
    is_prose: bool
    number: int


_Row = list[_Line]


class _Columns(NamedTuple):
    """Some rows that no line crosses at `gutter`."""

    start: int
    stop: int
    gutter: float


def reading_order(boxes: Array, texts: Sequence[str]) -> list[int]:
    """The page is upright, or tilted a little."""
    tilt = slant(boxes)
    x, y = (boxes @ rotation(-tilt if abs(tilt) < 45 else 0)).transpose(2, 0, 1)
    tall = heights(boxes)
    margins = np.minimum(_MARGIN * tall, np.ptp(x, axis=1) / 4)
    measures = np.column_stack([x.min(1) + margins, x.max(1) - margins, y.mean(1), tall]).tolist()
    lines = [
        _Line(left, right, middle, height, _is_prose(texts[n]), n)
        for n, (left, right, middle, height) in enumerate(measures)
    ]
    return [line.number for line in _ordered(lines)]


def _is_prose(text: str) -> bool:
    """Several words, unlike most cells, amounts and labelled fields."""
    wide = sum(map(is_wide, text))
    is_long = wide >= 7 or (len(text.split()) >= 3 and len(text) >= 13)
    is_labelled = ":" in text or "\N{FULLWIDTH COLON}" in text
    return is_long and not is_labelled and sum(map(str.isalpha, text)) > len(text) / 2


def _ordered(lines: Iterable[_Line]) -> Iterator[_Line]:
    rows = _rows(lines)
    found = max(_all_columns(rows), key=lambda each: each.stop - each.start, default=None)
    if found is None:
        yield from itertools.chain(*rows)
        return
    left, right = _sides(rows[found.start : found.stop], found.gutter)
    for part in (rows[: found.start], left, right, rows[found.stop :]):
        yield from _ordered(itertools.chain(*part))


def _rows(lines: Iterable[_Line]) -> list[_Row]:
    rows: list[_Row] = []
    for line in sorted(lines, key=lambda line: line.middle):
        if rows and _continues(rows[-1], line):
            rows[-1].append(line)
        else:
            rows.append([line])
    return [sorted(row) for row in rows]


def _continues(row: _Row, line: _Line) -> bool:
    return line.middle - row[0].middle < min(line.height, row[0].height) / 2


def _all_columns(rows: list[_Row]) -> Iterator[_Columns]:
    for gutter in _gutters(rows):
        is_open = [not any(line.left < gutter < line.right for line in row) for row in rows]
        for is_free, group in itertools.groupby(range(len(rows)), is_open.__getitem__):
            if is_free:
                start, stop = _without_header_and_footer(rows, list(group))
                if _are_columns(*_sides(rows[start:stop], gutter)):
                    yield _Columns(start, stop, gutter)


def _gutters(rows: list[_Row]) -> list[float]:
    """Just before the left edges of prose. Those that are close to each other count as one."""
    edges: list[float] = []
    for line in sorted(line for row in rows for line in row if line.is_prose):
        if not edges or line.left > edges[-1] + 1.5 * line.height:
            edges.append(line.left - 0.4 * line.height)
    return edges[1:]


def _without_header_and_footer(rows: list[_Row], numbers: list[int]) -> tuple[int, int]:
    start, stop = numbers[0], numbers[-1] + 1
    if len(numbers) < 4:
        return start, stop
    steps = np.diff([rows[n][0].middle for n in numbers])
    height = statistics.median(rows[n][0].height for n in numbers)
    is_apart = steps > max(_SET_APART * height, 2 * float(np.median(steps)))
    return start + int(is_apart[0]), stop - int(is_apart[-1])


def _sides(rows: list[_Row], gutter: float) -> tuple[list[_Row], list[_Row]]:
    left = ([line for line in row if line.left < gutter] for row in rows)
    right = ([line for line in row if line.left >= gutter] for row in rows)
    return list(filter(None, left)), list(filter(None, right))


def _are_columns(left: list[_Row], right: list[_Row]) -> bool:
    return len(left) >= 3 and _is_column(left, right) and _is_column(right, left)


def _is_column(rows: list[_Row], beside: list[_Row]) -> bool:
    """Whether most of it is prose, some of which stands next to the other side."""
    prose = [row[0] for row in rows if all(line.is_prose for line in row)]
    if not beside or 2 * len(prose) < len(rows):
        return False
    top, bottom = beside[0][0].middle, beside[-1][0].middle
    return sum(top - line.height < line.middle < bottom + line.height for line in prose) >= 2
