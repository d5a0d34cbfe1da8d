"""Gives every op empty axes, zeros and extreme numbers: `python -m tests.extremes`.

Each call must get the right answer or an `InputError`, and each load a layer or a `LoadError`.
"""

import argparse
import dataclasses
import gc
import logging
import os
import random
import re
import sys

os.environ["JITSERVE_CACHE_DIR"] = "off"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import jitserve_engines.compiler.overriding  # noqa: F401  Each child would import the compiler.
from tests.conformance.cases import op_case_makers
from tests.extremes.onnx_cases import standard_seeds
from tests.extremes.onnx_trials import onnx_trials
from tests.extremes.paddle_trials import paddle_trials
from tests.extremes.running import faults_of
from tests.extremes.seeds import written_seeds

SOURCES = ("written", "onnx", "op")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", default=",".join(SOURCES), help="%(default)s")
    parser.add_argument("--cases", default="", help="a pattern for the names of cases")
    parser.add_argument("--changes", default="", help="a pattern for what is done to a case")
    parser.add_argument("--calls", default="", help="a pattern for what is done to the inputs")
    parser.add_argument("--devices", default="", help="other than cpu, with commas")
    parser.add_argument("--sample", type=int, help="take only so many cases of each source")
    parser.add_argument("--constants", type=int, default=8, help="calls of a case to save in it")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger().addHandler(logging.NullHandler())
    gc.set_threshold(50_000)  # Graphs are many objects, and few of them are garbage.

    every_trial = (t for name in options.sources.split(",") for t in trials_of(name, options))
    chosen = (trial for trial in every_trial if re.search(options.changes, trial.change))
    trials = [with_calls(trial, options.calls) for trial in chosen]
    faults = 0
    for fault in faults_of(trials, [name for name in options.devices.split(",") if name]):
        faults += 1
        print(fault, flush=True)
    print(f"{len(trials)} trials, {faults} faults")
    return faults > 0


def with_calls(trial, pattern):
    def calls():
        every_call = trial.calls()
        return every_call[:1] + [call for call in every_call[1:] if re.search(pattern, call[0])]

    return dataclasses.replace(trial, calls=calls)


def trials_of(source, options):
    named = {"written": written_seeds, "onnx": standard_seeds, "op": op_case_makers}[source]()
    chosen = [each for each in named if re.search(options.cases, each[0])]
    if options.sample:
        chosen = random.Random(options.seed).sample(chosen, min(options.sample, len(chosen)))
    if source == "op":
        return paddle_trials((make() for _, make in chosen), options.seed)
    return onnx_trials(chosen, options.seed, options.constants)


if __name__ == "__main__":
    sys.exit(main())
