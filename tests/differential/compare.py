"""Compare jitserve with Paddle on the layers that were recorded under some folders."""

import argparse
import collections
import json
import os
import sys
from pathlib import Path

import numpy as np

import jitserve
from tests.differential.ties import without_ties
from tests.layers import assert_matches, cases, manifest, numbered

MATCH = "match"
SAVE_BUG = "match Paddle's saved program, which disagrees with its eager layer"
UNRUNNABLE = "match the eager layer; Paddle cannot run what it saved"
EAGER_ONLY = "match the eager layer, with which Paddle's saved program disagrees"
UNSAVED = "could not be saved by Paddle"
SMALL_IMAGE = "refuse an image that is smaller than a kernel, as docs/reference/ops.md says"
NO_ORACLE = "differ from the eager layer, but Paddle cannot run what it saved"
UNREMARKABLE = (MATCH, SAVE_BUG, UNRUNNABLE, EAGER_ONLY, UNSAVED)
PASSING = (*UNREMARKABLE, SMALL_IMAGE, NO_ORACLE)


def assert_agrees(outputs, expected, folder, tolerances):
    assert len(outputs) == len(expected)
    assert_matches(without_ties(outputs, folder), without_ties(expected, folder), *tolerances)


def check_outputs(function, folder, tolerances):
    verdict = EAGER_ONLY if any(folder.glob("saved*.npz")) else MATCH
    for n, (_, inputs, eager) in enumerate(cases(folder)):
        outputs = function(*inputs)
        try:
            assert_agrees(outputs, eager, folder, tolerances)
        except AssertionError:
            if not (folder / f"saved{n}.npz").exists():
                raise
            with np.load(folder / f"saved{n}.npz") as saved:
                assert_agrees(outputs, numbered(saved, "out"), folder, tolerances)
            verdict = SAVE_BUG
    return verdict


def check_rows(function, folder, tolerances):
    """A call of several rows gives what each row gives alone."""
    for _, inputs, _ in cases(folder):
        if (count := len(inputs[0])) > 1 and all(len(array) == count for array in inputs):
            alone = [function(*(array[n : n + 1] for array in inputs)) for n in range(count)]
            joined = [np.concatenate(parts) for parts in zip(*alone, strict=True)]
            assert_agrees(function(*inputs), joined, folder, tolerances)


def judge(folder):
    """The verdict, its details, and why the layer does not batch (None if it does)."""
    trouble = json.loads((folder / "done.json").read_text())
    if "unsaved" in trouble:
        return UNSAVED, trouble["unsaved"], "unsaved"
    tolerances = manifest(folder)["rtol"], manifest(folder)["atol"]
    stage, mixes_rows = "ARE REFUSED", "not loaded"
    try:
        function = jitserve.load(folder).function("forward")
        stage, mixes_rows = "DIFFER", function.traits.mixes_rows
        verdict = check_outputs(function, folder, tolerances)
        if mixes_rows is None:
            stage = "DIFFER WHEN JOINED"
            check_rows(function, folder, tolerances)
    except (AssertionError, jitserve.Error) as error:
        if stage == "DIFFER" and trouble:
            stage = NO_ORACLE
        elif stage == "DIFFER" and "Conv cannot take these inputs: Invalid input" in str(error):
            stage = SMALL_IMAGE
        return stage, " ".join(str(error).split())[:300], mixes_rows
    return UNRUNNABLE if trouble else verdict, trouble.get("unrunnable", ""), mixes_rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("-v", action="store_true", help="a line for every layer")
    arguments = parser.parse_args()
    os.environ["JITSERVE_CACHE_DIR"] = "off"
    counts = collections.defaultdict(collections.Counter)
    failed = False
    for done in sorted(path for root in arguments.folders for path in root.rglob("done.json")):
        verdict, details, mixes_rows = judge(done.parent)
        counts[done.parent.parent.name].update([verdict, *["batch by proof"] * (not mixes_rows)])
        failed |= verdict not in PASSING
        if arguments.v or verdict not in UNREMARKABLE:
            print(f"{done.parent}: {verdict}. {details} [{mixes_rows or 'batches'}]", flush=True)
    for dialect, verdicts in counts.items():
        for verdict, count in verdicts.most_common():
            print(f"{dialect}: {count} {verdict}")
    return 1 if failed or not counts else 0


if __name__ == "__main__":
    sys.exit(main())
