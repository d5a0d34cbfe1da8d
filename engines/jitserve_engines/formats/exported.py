"""The marks that an exported ONNX file carries. Every later release must go on reading them."""

from pathlib import Path

from jitserve_engines.errors import LoadError
from jitserve_engines.formats.opening import open_file

ANY_RANK = "jitserve.any_rank"
"""Metadata key of an output whose rank varies. ONNX's checker makes it declare one."""

_HEAD_BYTES = 1024


def function_mark(name: str) -> str:
    """The start of the model's doc string, which lies before the graph in the file."""
    return f"Function '{name}' of a jitserve layer."


def is_marked(path: Path, name: str) -> bool:
    """Whether the file was exported as the function `name`."""
    try:
        with open_file(path) as file:
            return function_mark(name).encode(errors="replace") in file.read(_HEAD_BYTES)
    except LoadError:
        return False
