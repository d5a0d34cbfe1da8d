"""Prints what the image installs: `python requirements.py cpu|gpu EXTRA,...`."""

import sys
import tomllib
from pathlib import Path

ONNXRUNTIME = {"cpu": "onnxruntime", "gpu": "onnxruntime-gpu[cuda,cudnn]"}


def requirements(variant: str, extras: str) -> list[str]:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    optional = {k: v for k, v in project["optional-dependencies"].items() if k != "dev"}
    if variant not in ONNXRUNTIME:
        sys.exit(f"VARIANT is '{variant}', expected one of: {', '.join(ONNXRUNTIME)}.")
    lines = list(project["dependencies"])
    for extra in extras.replace(",", " ").split():
        if extra not in optional:
            sys.exit(f"EXTRAS names '{extra}', expected some of: {', '.join(optional)}.")
        lines += optional[extra]
    # Both distributions own the same files, so only one may be installed.
    return [line.replace("onnxruntime", ONNXRUNTIME[variant]) for line in lines]


if __name__ == "__main__":
    print(*requirements(*sys.argv[1:]), sep="\n")
