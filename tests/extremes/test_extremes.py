"""A slice of `python -m tests.extremes`, and that its runner notices faults."""

import subprocess
import sys
from pathlib import Path

import pytest

from jitserve_engines.corrections.guards.rules import RULES
from tests.extremes.seeds import written_seeds

ROOT = Path(__file__).parents[2]
GUARDED = sorted({kind.rpartition(".")[2] for kind in RULES} | {"Concat", "QLinearConcat", "Div"})
GUARDED_CASES = "--sources=written", rf"--cases=\b({'|'.join(GUARDED)}|LayerNormalization)\b"
UNGUARDED = """
import sys
from jitserve_engines.corrections import guards
from tests.extremes.__main__ import main
guards.protect = lambda name, model: None
sys.exit(main())
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and glibc")


def sweep(*options, program=("-m", "tests.extremes")):
    command = [sys.executable, *program, *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def assert_no_faults(*options):
    result = sweep(*options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert not result.stdout.startswith("0 trials")


def test_every_op_with_a_rule_has_a_seed():
    seeded = {node.op_type for _, model, _ in written_seeds() for node in model.graph.node}
    assert set(GUARDED) - seeded == set()


@pytest.mark.slow
def test_no_empty_axis_crashes_an_op_that_has_a_guard():
    assert_no_faults(*GUARDED_CASES, "--changes=^inputs", r"--calls=^shapes.*\b0\b")


def test_no_extreme_number_crashes_an_op_that_divides_or_samples():
    assert_no_faults("--sources=written", "--cases=/(Div|STFT|RoiAlign):", "--changes=^inputs")


@pytest.mark.slow
def test_no_rank_crashes_an_op_that_has_a_guard():
    assert_no_faults(*GUARDED_CASES, "--changes=^any rank")


@pytest.mark.slow
def test_no_input_or_setting_crashes_a_sample_of_onnx_and_paddle_ops():
    assert_no_faults("--sources=written,op", "--sample=6", "--constants=2", "--devices=openvino")


def test_without_the_guards_it_finds_crashes_and_unwritten_memory():
    options = (
        "--sources=written",
        "--cases=/(Div|MatMulInteger|ConvInteger):",
        "--changes=^inputs",
    )
    result = sweep(*options, program=("-c", UNGUARDED))
    assert result.returncode == 1
    assert "crashed: written/Div" in result.stdout
    assert "garbage: written/ConvInteger" in result.stdout
    assert "written/MatMulInteger" in result.stdout  # What it reads may be the same in each run.
