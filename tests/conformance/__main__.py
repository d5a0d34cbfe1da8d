"""Runs the op cases and ONNX's backend tests on every back end: `python -m tests.conformance`."""

import argparse
import collections
import gc
import logging
import os
import random
import re
import sys

os.environ["JITSERVE_CACHE_DIR"] = "off"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from jitserve_engines.backends.registry import as_device
from jitserve_engines.errors import DeviceError
from tests.conformance.cases import onnx_case_makers, op_case_makers
from tests.conformance.running import FAULTS, run_cases

SOURCES = {"op": op_case_makers, "onnx": onnx_case_makers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", help="with commas; by default all that are installed")
    parser.add_argument("--source", choices=SOURCES)
    parser.add_argument("--match", default="", help="a pattern for the names of cases")
    parser.add_argument("--sample", type=int, help="run only so many cases, always the same")
    parser.add_argument("--forms", type=int, help="run only so many other forms of each case")
    parser.add_argument("--verbose", action="store_true", help="print more than the faults")
    options = parser.parse_args()
    logging.getLogger().addHandler(logging.NullHandler())
    gc.set_threshold(50_000)  # Graphs are many objects, and few of them are garbage.

    sources = [SOURCES[options.source]] if options.source else SOURCES.values()
    makers = [make for each in sources for name, make in each() if re.search(options.match, name)]
    if options.sample:
        makers = random.Random(0).sample(makers, options.sample)
    cases = [make() for make in makers]
    named = options.devices.split(",") if options.devices else list(installed_devices())
    counts = collections.defaultdict(collections.Counter)
    for outcome in run_cases(cases, [name for name in named if name != "cpu"], options.forms):
        counts[outcome.device][outcome.verdict] += 1
        if options.verbose or outcome.verdict in FAULTS:
            print(outcome, flush=True)
    for device, verdicts in counts.items():
        print(f"{device}: {', '.join(f'{n} {verdict}' for verdict, n in verdicts.items())}")
    return any(verdicts[fault] for verdicts in counts.values() for fault in FAULTS)


def installed_devices():
    for name in ("openvino", "cuda:0", "tensorrt:0"):
        try:
            yield as_device(name).name
        except DeviceError:
            continue


if __name__ == "__main__":
    sys.exit(main())
