"""Store the op cases of `cases/`, as saved and computed by the Paddle that runs this.

    python -m tests.op_cases.generate [FAMILY...] [-k REGEX] [--new]

`make op-cases` runs it for every family with Paddle 2.6 and 3.3, and `make release-cases` for the
family `releases` with the releases between them.
"""

import argparse
import faulthandler
import importlib
import re
import sys
import tempfile
import warnings
from pathlib import Path

import paddle

from tests.op_cases.case import DIALECT, WRITER
from tests.op_cases.saving import save_case
from tests.op_cases.store import STORED, read_archive, write_archive

FAMILIES = sorted(path.stem for path in (Path(__file__).parent / "cases").glob("*.py"))


def saved_files(case):
    with tempfile.TemporaryDirectory() as folder:
        save_case(case, Path(folder))
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    local = (str(Path.cwd()).encode() + b"/", sys.prefix.encode() + b"/")
    assert not any(path in contents for path in local for contents in files.values())
    return files


def generate(family, pattern, only_new):
    """Returns the number of cases that Paddle could not save or run."""
    path = STORED / f"{family}.{WRITER}.tar.xz"
    cases = importlib.import_module(f"tests.op_cases.cases.{family}").CASES
    cases = {name: case for name, case in cases.items() if case.only in (None, DIALECT)}
    before = read_archive(path) if path.exists() else {}
    stored = {name: files for name, files in before.items() if name in cases}
    failures = 0
    for name, case in cases.items():
        if not re.search(pattern, name) or (only_new and name in stored):
            continue
        stored.pop(name, None)
        try:
            stored[name] = saved_files(case)
        except Exception as error:
            failures += 1
            print(f"{WRITER} {family}/{name}: {' '.join(repr(error).split())[-500:]}")
    if stored:
        write_archive(path, stored)
    print(f"{WRITER} {family}: {len(stored)} stored, {failures} failed")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=FAMILIES)
    parser.add_argument("-k", default="", help="redo only the cases whose names match")
    parser.add_argument("--new", action="store_true", help="keep the cases that are stored")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    paddle.disable_signal_handler()
    faulthandler.enable()  # Shows which case made Paddle crash.
    failures = sum(generate(family, arguments.k, arguments.new) for family in arguments.families)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
