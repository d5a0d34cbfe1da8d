"""Save random layers with the Paddle that runs this. Folders that exist already are kept.

Each lands in FOLDER/WRITER/SEED, with its code in source.py.
"""

import argparse
import importlib.util
import itertools
import sys
from pathlib import Path

from tests.differential.composing import Composer
from tests.differential.recording import record_all
from tests.differential.ties import write_ties
from tests.op_cases.case import WRITER, layer_case

FIRST_SEEDS = {"paddle2": 0, "paddle3": 10_000, "paddle3.0": 20_000}
"""So that the releases try different layers."""


def random_case(folder):
    composer = Composer(int(folder.name))
    (path := folder / "source.py").write_text(composer.source())
    write_ties(folder, composer.ties())
    spec = importlib.util.spec_from_file_location(f"random_layer_{folder.name}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    dynamic = [
        tuple(axis for axis, size in enumerate(shape) if isinstance(size, str))
        for shape, _ in composer.declared
    ]
    first, *more = composer.samples
    options = {"dynamic": dynamic, "more": tuple(more), "rtol": 1e-3, "atol": 1e-4}
    return layer_case(module.Random, *first, random_weights=False, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=500, help="how many Paddle must save")
    parser.add_argument(
        "--seed", type=int, default=FIRST_SEEDS.get(WRITER, 0), help="the first seed"
    )
    arguments = parser.parse_args()
    sys.dont_write_bytecode = True

    def folders():
        return (arguments.folder / WRITER / str(n) for n in itertools.count(arguments.seed))

    return record_all(folders, random_case, arguments.count)


if __name__ == "__main__":
    sys.exit(main())
