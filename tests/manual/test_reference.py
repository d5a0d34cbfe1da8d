import subprocess
import sys

from jitserve_engines.compiler.lowering.ops import all_rules
from tests.manual.markdown import ROOT
from tests.manual.ops import legacy_names


def test_the_generated_pages_are_current():
    check = [sys.executable, "-m", "tests.manual", "--check"]
    done = subprocess.run(check, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_at_least_260_distinct_ops_are_lowered():
    assert len({name.rstrip("_") for name in all_rules()}) >= 260


def test_legacy_names_stand_beside_their_ops():
    assert "reshape2" in legacy_names()["reshape"]
    assert "reduce_mean" in legacy_names()["mean"]
