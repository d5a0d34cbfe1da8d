"""Finds a recogniser's alphabet, and checks that it fits the layer."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jitserve.tasks.errors import TaskError
from jitserve.tasks.files import is_dictionary
from jitserve.tasks.materials import Materials
from jitserve.tasks.ocr.parts import words_of
from jitserve_engines.errors import LoadError
from jitserve_engines.tensors.signature import DYNAMIC

Alphabets = dict[str, list[str]]
"""By where each was found."""


def find_alphabet(materials: Materials, listed: Sequence[str], classes: int) -> list[str]:
    """The yml's, else that of ONNX's metadata, else the nearest dictionary file that fits.

    Raises `LoadError` if there are some and none fits, and `TaskError` if there is none.
    """
    in_metadata = [str(each.value) for each in materials.attributes if each.name == "character"]
    if listed:
        return _only_fitting(materials, {"the yml": list(listed)}, classes)
    if in_metadata:
        return _only_fitting(materials, {"ONNX's metadata": _entries(in_metadata[0])}, classes)
    for found in _dictionaries(materials):
        if found:
            return _only_fitting(materials, found, classes)
    raise TaskError(
        "it has no alphabet. Put its dictionary, such as ppocr_keys_v1.txt, in or beside "
        f"{materials.folders[-1]}."
    )


def _dictionaries(materials: Materials) -> Iterator[Alphabets]:
    for folder in (*materials.folders, materials.folders[-1].parent):
        paths = (folder / name for name in materials.files.names(folder) if is_dictionary(name))
        yield {str(path): _entries(materials.files.text(path)) for path in paths}


def _entries(text: str) -> list[str]:
    """An entry may be white space, or a character that `splitlines` takes for a line's end."""
    return [entry for entry in re.split("[\r\n]", text) if entry]


def _only_fitting(materials: Materials, found: Alphabets, classes: int) -> list[str]:
    fitting = {
        place: entries
        for place, entries in found.items()
        if classes == DYNAMIC or classes - len(entries) in (1, 2)
    }
    if not fitting:
        counts = " and ".join(f"{len(entries)} in {place}" for place, entries in found.items())
        raise LoadError(
            f"the alphabet does not fit: the recogniser has {classes} classes, which need "
            f"{classes - 2} entries beside the blank and the space, but there are {counts}. "
            "Use the dictionary that it was trained with."
        )
    # Of en_dict.txt and ka_dict.txt, the first belongs to en_PP-OCRv4_rec.
    own = words_of(materials.model)
    shared = {place: len(own & words_of(Path(place).stem)) for place in fitting}
    likeliest = {
        tuple(fitting[place]) for place in fitting if shared[place] == max(shared.values())
    }
    if len(likeliest) > 1:
        raise LoadError(
            f"several dictionaries fit the recogniser: {', '.join(fitting)}. "
            "Keep only its own in its folder."
        )
    return list(likeliest.pop())
