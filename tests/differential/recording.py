"""Saves layers with the Paddle that runs this, for compare.py to check.

A layer's folder is as in data/layers. Where Paddle's saved program disagrees with its eager
layer, `caseN.npz` has the eager outputs and `savedN.npz` those of the program.
"""

import json
import os
import signal
import sys
import warnings

import numpy as np
import paddle

from tests.layers import assert_matches, cases
from tests.op_cases.saving import run_saved, save_case, write_arrays

_LONGEST_SECONDS = 900


def record(case, folder):
    """Ends with `done.json`, which says what Paddle could not do."""
    try:
        save_case(case, folder)
    except Exception as error:
        return finish(folder, unsaved=" ".join(repr(error).split())[-300:])
    finish(folder, unrunnable="it crashed")
    try:
        for n, (_, inputs, eager) in enumerate(cases(folder)):
            saved = run_saved(str(folder.resolve() / "model"), inputs)
            try:
                assert_matches(saved, eager, case.rtol, case.atol)
            except AssertionError:
                write_arrays(folder / f"saved{n}.npz", inputs, saved)
    except Exception as error:
        return finish(folder, unrunnable=" ".join(repr(error).split())[-300:])
    return finish(folder)


def finish(folder, **trouble):
    (folder / "done.json").write_text(json.dumps(trouble))


def is_saved(folder):
    done = folder / "done.json"
    return done.exists() and "unsaved" not in json.loads(done.read_text())


def record_all(folders, make_case, count=None):
    """Record `make_case(folder)` in each new folder, until `count` of them hold a layer.

    A child does the work, and is replaced when Paddle crashes or hangs.
    """
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    paddle.disable_signal_handler()
    while True:
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            _record_new(folders(), make_case, count)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status >= 0:
            return status


def _record_new(folders, make_case, count):
    saved = 0
    for folder in folders:
        if not folder.exists():
            folder.mkdir(parents=True)
            finish(folder, unsaved="it crashed")
            signal.alarm(_LONGEST_SECONDS)
            record(make_case(folder), folder)
        saved += is_saved(folder)
        if saved == count:
            return
