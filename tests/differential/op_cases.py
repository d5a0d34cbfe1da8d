"""Save the op cases with the Paddle that runs this, which need not be one that stores them."""

import argparse
import importlib
import sys
from pathlib import Path

from tests.differential.recording import record_all
from tests.op_cases.case import DIALECT, WRITER
from tests.op_cases.generate import FAMILIES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", default=FAMILIES)
    arguments = parser.parse_args()
    cases = {
        arguments.folder / WRITER / f"{family}.{name}": case
        for family in arguments.families
        for name, case in importlib.import_module(f"tests.op_cases.cases.{family}").CASES.items()
        if case.only in (None, DIALECT) and not case.refused
    }
    return record_all(cases.keys, cases.get)


if __name__ == "__main__":
    sys.exit(main())
