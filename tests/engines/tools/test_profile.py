"""Summaries, and `jitserve profile`."""

import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from jitserve_engines.tools.profiling import Profiler, _best_times, _own_times
from tests.engines.passes.graphs import parse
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


def test_an_interrupted_kernel_is_charged_its_best_time():
    def call(*spans):
        events = [{"name": op, "ts": 0, "dur": dur, "args": {"op_name": op}} for op, dur in spans]
        return [{"dur": 0}, *events]

    calls = [call(("Add", 900), ("Mul", 7)), call(("Add", 5), ("Mul", 800), ("Add", 9))]
    assert _best_times(calls) == [[5, 7], [5, 7, 9]]


def test_values_are_listed_and_an_unknown_function_is_refused():
    folder = LAYERS / "paddle2/multi_combined"
    assert re.search(r"tmp_0: float32\[.*matmul", profile(folder, "-f", "infer", "--values").output)
    assert "It has: forward, infer" in str(profile(folder, "-f", "other").exception)


def ones(*shape):
    return np.ones(shape, "float32")


IMAGE = (2, 32, 6, 10)
PIXELS = 2 * 6 * 10


@pytest.mark.parametrize(
    ("op", "shape", "weights", "attributes", "operations", "kind"),
    [
        ("Conv", IMAGE, [ones(16, 32, 3, 3)], {"pads": [1] * 4}, PIXELS * 2 * 16 * 32 * 9, "3x3"),
        ("Conv", IMAGE, [ones(32, 1, 1, 3)], {"group": 32}, 96 * 2 * 32 * 3, "1x3 depthwise"),
        ("Conv", IMAGE, [ones(32, 16, 1, 1)], {"group": 2}, PIXELS * 2 * 32 * 16, "1x1 grouped"),
        ("Conv", IMAGE, [ones(16, 32, 1, 1)], {"strides": [2, 2]}, 30 * 2 * 16 * 32, "1x1"),
        ("ConvTranspose", IMAGE, [ones(32, 5, 2, 2)], {}, PIXELS * 2 * 32 * 5 * 4, "2x2"),
        ("MatMul", (2, 3, 40), [ones(40, 50)], {}, 2 * 6 * 40 * 50, ""),
        ("Gemm", (40, 3), [ones(50, 40)], {"transA": 1, "transB": 1}, 2 * 3 * 40 * 50, ""),
        ("MaxPool", IMAGE, [], {"kernel_shape": [2, 2], "strides": [2, 2]}, 30 * 32 * 4, ""),
        ("ReduceMax", (3, 40), [], {}, 120, ""),
        ("Add", (3, 40), [ones(40)], {}, 120, ""),
        ("Transpose", (3, 40), [], {}, 0, ""),
    ],
)
def test_operations_are_counted_from_the_shapes_that_ran(
    op, shape, weights, attributes, operations, kind
):
    g = jitserve.Graph()
    g.output("y", g.op(op, g.input("x", "float32", [-1, *shape[1:]]), *weights, **attributes))
    times = Profiler("forward", g.model()).profile([ones(*shape)], runs=2).times
    assert [(t.operations, t.kind) for t in times if t.op.endswith(op)] == [(operations, kind)]


def test_a_recurrent_op_counts_every_gate_at_every_step():
    model = parse(
        "float[5, 2, 3] x",
        'y = LSTM<hidden_size=4, direction="bidirectional">(x, w, r)',
        w=ones(2, 16, 3),
        r=ones(2, 16, 4),
    )
    times = Profiler("forward", model).profile([ones(5, 2, 3)], runs=1).times
    assert [t.operations for t in times if t.op == "LSTM"] == [5 * 2 * 2 * (2 * 16 * 7)]


def test_each_rate_is_shown_as_a_share_of_the_measured_peak(tmp_path):
    output = profile(LAYERS / "paddle3/mobile_cnn", "--trace", tmp_path / "t").output
    peak = float(re.search(r"machine's peak +([\d.]+) GFLOP/s", output)[1])
    rows = re.findall(r"^ *(\w+) .*% +([\d.]+) +(\d+)% *(.*)$", output, re.MULTILINE)
    assert rows[-1][0] == "total" and "3x3 depthwise" in [row[3].strip() for row in rows]
    for _, rate, share, _ in rows:
        assert int(share) == pytest.approx(100 * float(rate) / peak, abs=0.5 + 10 / peak)
