"""A slice of `python -m tests.conformance`, and that its runner notices faults."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance.cases import ONNX_FILE, Case
from tests.conformance.running import run_case
from tests.engines.runtime.graphs import proto, random

ROOT = Path(__file__).parents[2]
CHECKED_HEAP = {"LD_PRELOAD": "libc_malloc_debug.so.0", "MALLOC_CHECK_": "3"}


@pytest.mark.slow
def test_a_sample_of_all_cases_is_right_on_every_back_end():
    command = [sys.executable, "-m", "tests.conformance", "--sample", "50", "--forms", "1"]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | CHECKED_HEAP, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "matches" in result.stdout


def test_a_case_runs_in_other_forms_and_a_wrong_answer_is_noticed():
    model = proto("(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    a, b = random(2), random(2, seed=1)
    case = Case("sub", {ONNX_FILE: model.SerializeToString()}, [([a, b], [a - b])], 1e-6, 0)
    assert {outcome.form: outcome.verdict for outcome in run_case(case, [])} == {
        "as saved": "matches",
        "as saved operands, dynamic shapes": "matches",
        "constant operands, static shapes": "matches",
        "constant operands, dynamic shapes": "matches",
    }
    wrong = dataclasses.replace(case, calls=[([a, b], [b - a])])
    assert [outcome.verdict for outcome in run_case(wrong, [])] == ["wrong"]
