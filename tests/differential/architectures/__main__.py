"""Save small models, written the way that users write them, with the Paddle that runs this."""

import argparse
import sys
from pathlib import Path

from tests.differential.architectures import images, text
from tests.differential.recording import record_all
from tests.op_cases.case import DIALECT

CASES = text.CASES | images.CASES

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
root = parser.parse_args().folder / DIALECT
sys.exit(record_all(lambda: (root / name for name in CASES), lambda folder: CASES[folder.name]))
