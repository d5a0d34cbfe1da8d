"""Runs the op cases and the published models on each GPU, beside `cpu`: `make gpu-check`."""

import argparse
import collections
import logging
import multiprocessing
import os
import random
import sys
import time

os.environ["JITSERVE_CACHE_DIR"] = "off"

import numpy as np

from jitserve_engines.backends.gpu.providers import GPU_PROVIDERS
from jitserve_engines.errors import Error
from jitserve_engines.loading import load
from jitserve_engines.tools.survey import survey
from tests.conformance.cases import op_cases
from tests.conformance.running import FAULTS, run_cases
from tests.layers import cases
from tests.published import EXPECTED, published

MODELS = ("ppocrv4_det", "ppocrv4_rec", "ppocrv2_cls", "slanet_plus", "picodet")
TOLERANCE = 1e-3
ROW = "{:<13}{:<12}{:<27}{:>9}{:>10}{:>10}{:>9}  {}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", help="with commas; by default each GPU device that works")
    parser.add_argument("--sample", type=int, help="run only so many op cases, always the same")
    parser.add_argument("--rounds", type=int, default=20, help="timed calls for each model")
    options = parser.parse_args()
    devices = options.devices.split(",") if options.devices else working_gpus()
    if not devices:
        return "No GPU device works here."
    failed = check_op_cases(devices, options.sample)  # First: it forks, which CUDA cannot survive.
    print(
        "\n" + ROW.format("Model", "Device", "Provider", "Error", "Load s", "Call ms", "vs cpu", "")
    )
    for name in MODELS:
        failed |= check_model(name, devices, options.rounds)
    return int(failed)


def working_gpus():
    with multiprocessing.get_context("fork").Pool(1) as child:
        gpus = [each for each in child.apply(survey) if each.name.startswith(tuple(GPU_PROVIDERS))]
    for status in gpus:
        print(f"{status.name}: {status.detail}")
    return [status.name for status in gpus if status.usable]


def check_op_cases(devices, sample):
    chosen = list(op_cases())
    if sample is not None:
        chosen = random.Random(0).sample(chosen, min(sample, len(chosen)))
    counts = collections.defaultdict(collections.Counter)
    logging.disable(logging.WARNING)
    for outcome in run_cases(chosen, devices, most_forms=0):
        counts[outcome.device][outcome.verdict] += 1
        if outcome.verdict not in ("matches", "referred"):
            print(outcome, flush=True)
    logging.disable(logging.NOTSET)
    for device, verdicts in counts.items():
        print(f"Op cases on {device}: {', '.join(f'{n} {v}' for v, n in verdicts.items())}")
    return any(verdict in (*FAULTS, "refused") for each in counts.values() for verdict in each)


def check_model(name, devices, rounds):
    """Prints a row for each device, and returns whether any failed."""
    calls = [(inputs, outputs) for _, inputs, outputs in cases(EXPECTED / name)]
    failed, on_cpu = False, None
    for device in ["cpu", *devices]:
        try:
            start = time.perf_counter()
            function = load(published(name), device).function("forward")
            loading = time.perf_counter() - start
            error = max(error_of(name, function(*inputs), outputs) for inputs, outputs in calls)
            seconds = np.median([timed(function, calls[0][0]) for _ in range(rounds)])
        except Error as refusal:
            print(f"{name:<13}{device:<12}{refusal}")
            failed = True
            continue
        on_cpu = on_cpu or seconds
        is_wrong = not error <= TOLERANCE
        figures = (
            f"{error:.1e}",
            f"{loading:.1f}",
            f"{1e3 * seconds:.1f}",
            f"{on_cpu / seconds:.2f}x",
        )
        print(ROW.format(name, device, function.engine.provider, *figures, "WRONG" * is_wrong))
        failed |= is_wrong
    return failed


def error_of(name, outputs, expected):
    """The largest difference from Paddle's answer: absolute up to 1, and relative beyond."""
    errors = [0.0]
    for got, want in zip(outputs, expected, strict=True):
        if got.shape != want.shape or np.isnan(got).any():
            return np.inf
        if name == "picodet" and want.ndim == 2:  # Detections of equal scores come in any order.
            errors += [difference(got, row).max(axis=1).min() for row in want]
        else:
            errors.append(difference(got, want).max(initial=0))
    return max(errors)


def difference(got, want):
    return np.abs(got.astype("float64") - want) / np.maximum(1, np.abs(want))


def timed(function, inputs):
    start = time.perf_counter()
    function(*inputs)
    return time.perf_counter() - start


if __name__ == "__main__":
    sys.exit(main())
