"""Summaries, and `jitserve profile`."""

import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from jitserve_engines.tools.profiling import _own_times
from tests.layers import DIALECTS, LAYERS
from tests.onnx_models import counter


def profile(*arguments):
    return CliRunner().invoke(app, ["profile", *map(str, arguments)])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_summary_shows_what_optimisation_removed(dialect):
    summary = jitserve.summarize(LAYERS / dialect / "mobile_cnn")
    assert any(op.startswith("batch_norm") for op in summary.ops_before)
    assert "BatchNormalization" not in summary.ops_after
    assert sum(summary.ops_after.values()) < sum(summary.ops_before.values())
    assert summary.parameter_bytes == 4 * summary.parameters > 0


def test_peak_memory_counts_only_tensors_that_are_alive_together():
    g = jitserve.Graph()
    x = g.input("x", "float32", [-1, 100])
    for op in ("Sin", "Cos", "Sin", "Cos", "Sin"):
        x = g.op(op, x)
    g.output("y", x @ np.ones((100, 1), "float32"))
    summary = jitserve.summarize(g, inputs={"x": np.ones((10, 100))})
    assert (summary.peak_bytes, summary.parameters) == (2 * 4000, 100)


def test_the_table_names_paddle_ops_and_no_unnamed_file_is_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "forward.trace.json").write_text("mine")
    output = profile(LAYERS / "paddle2/mobile_cnn", "--runs", 3).output
    assert re.search(r"Conv +depthwise_conv2d +\d+ +\d+\.\d+ +\d+\.\d%", output)
    assert (tmp_path / "forward.trace.json").read_text() == "mine"
    events = json.loads((tmp_path / "forward.2.trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "call" for event in events) == 3
    assert all(event["ph"] == "X" and {"ts", "dur", "pid", "tid"} <= set(event) for event in events)


def test_ops_in_a_loop_are_counted_for_each_step_of_the_given_input(tmp_path):
    np.save(tmp_path / "n.npy", 7)
    output = profile(counter(tmp_path), "-i", tmp_path / "n.npy", "--trace", tmp_path / "t").output
    assert re.search(r"Less +7 ", output) and re.search(r"Loop +1 ", output)


def test_a_loop_is_not_charged_for_the_ops_inside_it():
    spans = [("", 0, 99), ("Loop", 0, 50), ("If", 5, 20), ("Add", 6, 9), ("Mul", 50, 10)]
    events = [{"ts": ts, "dur": dur, "args": {"op_name": op}} for op, ts, dur in spans]
    assert _own_times(events)[1:] == [30, 11, 9, 10]


def test_values_are_listed_and_an_unknown_function_is_refused():
    folder = LAYERS / "paddle2/multi_combined"
    assert re.search(r"tmp_0: float32\[.*matmul", profile(folder, "-f", "infer", "--values").output)
    assert "It has: forward, infer" in str(profile(folder, "-f", "other").exception)
