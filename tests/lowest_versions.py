"""Prints constraints that hold each dependency at its declared lower bound."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Its newer releases need a newer protobuf than they declare.
TEST_CLIENT = "tritonclient"


def lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"].values()
    lines = [*project["dependencies"], *(line for extra in extras for line in extra)]
    found = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", line) for line in lines)
    return {match[1]: match[2] for match in found if match}


if __name__ == "__main__":
    for name, version in lower_bounds().items():
        print(f"{name}=={version}")
    print(re.search(f"^{TEST_CLIENT}==.*", (ROOT / "constraints.txt").read_text(), re.M)[0])
