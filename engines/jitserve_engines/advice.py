"""What to do next, in words that many messages share."""

import difflib
import json
import os
from collections.abc import Collection
from pathlib import Path

# Comparing takes time, and a server does it on its event loop for any name that a caller sends.
_LONGEST_NAME = 100
_MOST_NAMES = 200


def nearest(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` may be a misspelling of."""
    if len(name) > _LONGEST_NAME or len(known) > _MOST_NAMES:
        return None
    by_spelling = {each.lower(): each for each in known if each != name}
    matches = difflib.get_close_matches(name.lower(), by_spelling, n=1, cutoff=0.7)
    return by_spelling[matches[0]] if matches else None


def did_you_mean(name: str, known: Collection[str]) -> str:
    """A sentence with a space before it, or nothing."""
    return f" Did you mean '{meant}'?" if (meant := nearest(name, known)) else ""


def path_hint(path: Path) -> str:
    """`did_you_mean` for the first part of the path that does not exist."""
    try:
        missing = [each for each in (path, *path.parents) if not each.exists()]
        return did_you_mean(missing[-1].name, os.listdir(missing[-1].parent)) if missing else ""  # noqa: PTH208
    except (OSError, ValueError):
        return ""


def install_advice(extra: str) -> str:
    """Whoever installed a wheel or a git URL has no clone, and pip knows the extras of theirs."""
    from importlib import metadata  # Slow to import.

    for installed in metadata.distributions(name="jitserve"):
        if "dir_info" not in json.loads(installed.read_text("direct_url.json") or "{}"):
            return f"Run: pip install 'jitserve[{extra}]'"
    return f"In jitserve's clone, run: pip install '.[{extra}]'"
