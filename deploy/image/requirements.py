"""Prints what the image installs: `python requirements.py DEVICE,... EXTRA,...`."""

import sys
import tomllib
from pathlib import Path

KINDS = ("cpu", "cuda", "openvino", "auto")


def requirements(devices: str, extras: str) -> list[str]:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    optional = {k: v for k, v in project["optional-dependencies"].items() if k != "dev"}
    kinds = {device.strip().partition(":")[0] for device in devices.split(",")}
    if not kinds <= set(KINDS):
        sys.exit(f"DEVICES is '{devices}', expected some of: {', '.join(KINDS)}.")
    lines = list(project["dependencies"])
    for extra in extras.replace(",", " ").split():
        if extra not in optional:
            sys.exit(f"EXTRAS names '{extra}', expected some of: {', '.join(optional)}.")
        lines += optional[extra]
    if kinds & {"openvino", "auto"}:
        lines += optional["openvino"]
    if "cuda" in kinds:  # Both distributions own the same files, so only one may be installed.
        lines = [line.replace("onnxruntime", "onnxruntime-gpu[cuda,cudnn]") for line in lines]
    return lines


if __name__ == "__main__":
    print(*requirements(*sys.argv[1:]), sep="\n")
