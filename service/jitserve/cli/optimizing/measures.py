"""How far a task's answers are from the original's, in the terms of that task."""

import base64
import io
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from jitserve.cli.optimizing.samples import TaskInput, read_images, read_queries, read_texts
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.signature import Array

Pairs = Sequence[tuple[Any, Any]]
"""For each sample: the original's result, and the other's."""

_SAME_BOX = 0.5  # Intersection over union.
# Only boxes of this score must be found again. Their twins may score less, so that a box at the
# threshold does not come and go.
_SURE, _UNSURE = 0.3, 0.15
_UNSPACED = "\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")


@dataclass(frozen=True)
class Accuracy:
    error: float
    """From 0, for the same answers."""
    summary: str


@dataclass(frozen=True)
class Measure:
    function: str
    compare: Callable[[Pairs], Accuracy]
    read: Callable[[Sequence[Path]], list[TaskInput]] = read_images
    noun: str = "images"
    most: int = 100
    """Samples. More would take long and add little."""
    options: Mapping[str, Any] = field(default_factory=dict)


def _counted(same: int, total: int, what: str, moves: Sequence[float] = ()) -> Accuracy:
    """Few answers change among few samples, so the scores count too."""
    if not total:
        raise InputError(f"the model finds no {what} in the samples. Give some that it does.")
    moved = float(np.mean(moves)) if len(moves) else 0.0
    scores = f", and scores move by {moved:.2g} on average" if len(moves) else ""
    summary = f"{same:,} of {total:,} {what} are the same ({same / total:.1%}){scores}"
    return Accuracy(max(1 - same / total, moved), summary)


def _best_of(key: str, what: str) -> Callable[[Pairs], Accuracy]:
    def compare(pairs: Pairs) -> Accuracy:
        same, moves = 0, []
        for old, new in pairs:
            best, scores = old[0], {each[key]: each["score"] for each in new}
            same += best[key] == new[0][key]
            # Some classifiers give logits.
            moves.append(abs(best["score"] - scores.get(best[key], 0)) / max(1, abs(best["score"])))
        return _counted(same, len(pairs), what, moves)

    return compare


def _boxes(pairs: Pairs) -> Accuracy:
    same, total, moves = 0, 0, []
    for old, new in pairs:
        twins = _twins(old, new)
        sure = [(a, b) for a, b in twins if max(_score(a), _score(b)) >= _SURE]
        found = [(a, b) for a, b in sure if a and b]
        same, total = same + len(found), total + len(sure)
        moves += [abs(a["score"] - b["score"]) for a, b in found if "score" in a]
    return _counted(same, total, "boxes", moves)


def _score(found: Mapping[str, Any] | None) -> float:
    return 0.0 if found is None else float(found.get("score", 1))


def _twins(old: Sequence[Any], new: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each box with its like among the others, or with None."""
    from jitserve.tasks.vision.detection.boxes import areas, overlaps

    twins, bounds, is_free = [], _bounds(new), np.ones(len(new), bool)
    classes = np.array([each.get("id", 0) for each in new])
    for each, own in zip(old, _bounds(old), strict=True):
        shared = overlaps(own, bounds)
        likeness = (shared + 1e-9) / (areas(own) + areas(bounds) - shared + 1e-9)
        likeness *= is_free & (classes == each.get("id", 0))
        if likeness.max(initial=0) >= _SAME_BOX:
            is_free[best := int(likeness.argmax())] = False
            twins.append((each, new[best]))
        else:
            twins.append((each, None))
    return twins + [(None, new[n]) for n in np.flatnonzero(is_free).tolist()]


def _bounds(found: Sequence[Any]) -> Array:
    corners = (np.reshape(each["box"], (-1, 2)) for each in found)
    return np.array([[*each.min(0), *each.max(0)] for each in corners], float).reshape(-1, 4)


def _tables(pairs: Pairs) -> Accuracy:
    whole = _counted(sum(old["html"] == new["html"] for old, new in pairs), len(pairs), "tables")
    if not any(old["cells"] for old, _ in pairs):
        return whole
    cells = _boxes([(old["cells"], new["cells"]) for old, new in pairs])
    return Accuracy(max(whole.error, cells.error), f"{whole.summary}, and {cells.summary}")


def _masks(pairs: Pairs) -> Accuracy:
    from PIL import Image

    same = total = 0
    for pair in pairs:
        old, new = (np.asarray(Image.open(io.BytesIO(base64.b64decode(m["mask"])))) for m in pair)
        same, total = same + int((old == new).sum()), total + old.size
    return _counted(same, total, "pixels")


def _words(pairs: Pairs) -> Accuracy:
    """In scripts without spaces, each character is a word."""
    same = total = 0
    for pair in pairs:
        lines = (each if isinstance(each, list) else [each] for each in pair)
        old, new = (Counter(w for e in each for w in _WORD.findall(e["text"])) for each in lines)
        same, total = same + (old & new).total(), total + max(old.total(), new.total())
    return _counted(same, total, "words")


def _vectors(pairs: Pairs) -> Accuracy:
    old, new = (np.array([pair[side][0] for pair in pairs], float) for side in (0, 1))
    old, new = (x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-30) for x in (old, new))
    cosines = np.nan_to_num((old * new).sum(1))
    summary = f"the cosine is {cosines.mean():.4f} on average and {cosines.min():.4f} at least"
    if len(pairs) > 2:
        before, after = (np.argmax(x @ x.T - 3 * np.eye(len(x)), 1) for x in (old, new))
        summary += f", and {(before == after).sum()} of {len(pairs)} keep their nearest text"
    return Accuracy(max(0.0, 1 - float(cosines.mean())), summary)


MEASURES = {
    "classification": Measure("predict", _best_of("id", "best classes"), options={"top_k": 20}),
    "object_detection": Measure("predict", _boxes, options={"threshold": _UNSURE}),
    "segmentation": Measure("predict", _masks),
    "table_structure": Measure("predict", _tables),
    "text_detection": Measure("predict", _boxes, noun="pages", most=40),
    "text_recognition": Measure("predict", _words, noun="images of lines", most=400),
    "ocr": Measure("read", _words, noun="pages", most=40),
    "embedding": Measure("embed", _vectors, read_texts, "texts", 400),
    "reranking": Measure("rerank", _best_of("index", "best texts"), read_queries, "queries"),
}
"""By task."""
