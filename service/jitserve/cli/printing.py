"""Lines that several commands print. Names come from files, so they are shown as plain text."""

import sys
from collections.abc import Iterable
from pathlib import Path

from jitserve.output.byte_counts import human_bytes
from jitserve.output.logs import printable


def say(text: str) -> None:
    print(printable(text), flush=True)


def print_error(error: object) -> None:
    print(f"error: {printable(str(error))}", file=sys.stderr)


def print_written(paths: Iterable[Path]) -> None:
    for path in paths:
        say(f"wrote {path} ({human_bytes(path.stat().st_size)})")
