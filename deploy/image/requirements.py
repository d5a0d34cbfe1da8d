"""Prints what the image installs: `python requirements.py DEVICE,... EXTRA,...`."""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

KINDS = ("cpu", "cuda", "openvino", "auto")


def requirements(devices: str, extras: str) -> list[str]:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    optional = {k: v for k, v in project["optional-dependencies"].items() if k != "dev"}
    kinds = {device.strip().partition(":")[0] for device in devices.split(",")}
    if not kinds <= set(KINDS):
        sys.exit(f"DEVICES is '{devices}', expected some of: {', '.join(KINDS)}.")
    lines = list(project["dependencies"])
    named = extras.replace(",", " ").split()
    for extra in named:
        if extra not in optional:
            sys.exit(f"EXTRAS names '{extra}', expected some of: {', '.join(optional)}.")
    if kinds & {"openvino", "auto"}:
        named.append("openvino")
    if "cuda" in kinds or "gpu" in named:  # Both builds own the same files, so install only one.
        named.append("gpu")
        lines = [line for line in lines if not line.startswith("onnxruntime")]
    lines += [line for extra in named for line in expanded(extra, optional)]
    return list(dict.fromkeys(lines))


def expanded(extra: str, optional: dict[str, list[str]]) -> Iterator[str]:
    """An extra may name others, and pip would look for that `jitserve` in an index."""
    for line in optional[extra]:
        if others := re.fullmatch(r"jitserve\[(.*)\]", line):
            for other in others[1].split(","):
                yield from expanded(other, optional)
        else:
            yield line


if __name__ == "__main__":
    print(*requirements(*sys.argv[1:]), sep="\n")
