"""Splitting a call over devices, feeding samples, and fetching outputs and inner values."""

import os
import threading

import numpy as np
import pytest

import jitserve
from jitserve_engines.backends.onnxruntime.engine import OrtEngine
from tests.layers import DIALECTS, LAYERS, assert_matches, cases
from tests.onnx_models import lookup

DEVICES = ["cpu:0,cpu:1", "cpu:0,openvino"]
ENCODER = LAYERS / "paddle3/transformer"


@pytest.fixture
def table(tmp_path):
    return jitserve.load(lookup(tmp_path)).function("forward")


@pytest.mark.parametrize("devices", DEVICES)
def test_a_split_call_gives_paddles_answers_merged_or_by_device(devices):
    split = jitserve.split(jitserve.load(ENCODER).function("forward"), devices)
    for _, inputs, expected in cases(ENCODER):
        assert_matches(split(*inputs), expected)
    inputs, expected = ([np.repeat(x[:1], 5, 0) for x in side] for side in (inputs, expected))
    first, second = devices.split(",")
    parts = split.run_each(inputs)
    assert_matches(parts[first], [each[:3] for each in expected])
    assert_matches(parts[second], [each[3:] for each in expected])
    assert list(split.run_each([x[:1] for x in inputs])) == [first]


def test_the_shares_run_at_once_on_their_own_cores(table, monkeypatch):
    split = jitserve.split(table, ["cpu:0", "cpu:1"])
    both, cores, execute = threading.Barrier(2), [], OrtEngine._execute

    def meet(*arguments):
        cores.append(os.sched_getaffinity(0))
        both.wait(timeout=30)
        return execute(*arguments)

    monkeypatch.setattr(OrtEngine, "_execute", meet)
    assert split([[1], [2], [3]])[0].tolist() == [[10], [20], [30]]
    assert cores[0].isdisjoint(cores[1])


@pytest.mark.parametrize("devices", DEVICES)
def test_bad_or_empty_input_behaves_as_on_one_device(table, devices):
    split = jitserve.split(table, devices)
    with pytest.raises(jitserve.InputError):
        split([[1], [99]])
    assert split(np.zeros((0, 2), "int64"))[0].shape == (0, 2)


def test_a_function_that_mixes_rows_is_not_split():
    function = jitserve.load(LAYERS / "paddle2/mixes_rows").function("forward")
    with pytest.raises(jitserve.InputError, match=r"cannot be split by rows: .*mean"):
        jitserve.split(function, "cpu:0,cpu:1")


@pytest.mark.parametrize("devices", DEVICES)
def test_samples_are_tuples_or_dicts(devices):
    function = jitserve.load(ENCODER).function("forward")
    names = [spec.name for spec in function.inputs]
    for _, inputs, expected in cases(ENCODER):
        tuples = list(zip(*inputs, strict=True))
        dicts = [dict(zip(names, sample, strict=True)) for sample in tuples]
        assert_matches(function.run(samples=dicts), expected)
        assert_matches(jitserve.split(function, devices).run(samples=tuples), expected)


def test_outputs_are_chosen_and_ordered_by_name(table):
    same, values = table.run(samples=[[1, 2], ([3, 4],)], outputs=["same", "values"])
    assert (same.tolist(), values.tolist()) == ([[1, 2], [3, 4]], [[10, 20], [30, 40]])
    with pytest.raises(jitserve.NotFoundError, match="It has: values, same"):
        table.run({"ids": [[1]]}, outputs=["other"])


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "no samples"),
        (3, "expected a list"),
        ([[1], [1, 2]], "sample 1: .* Pad them"),
        ([[1], [1.5]], "sample 1: .*1.5"),
        ([([1], [2])], "sample 0: .* got 2 inputs"),
    ],
)
def test_a_bad_sample_is_named(table, samples, message):
    with pytest.raises(jitserve.InputError, match=message):
        table.run(samples=samples)


@pytest.mark.parametrize("device", ["cpu:1", "openvino"])
@pytest.mark.parametrize("dialect", [*DIALECTS, "onnx"])
def test_a_fetched_value_is_the_one_that_the_next_op_reads(dialect, device, tmp_path):
    path = folder = LAYERS / dialect.replace("onnx", "paddle3") / "mlp"
    if dialect == "onnx":
        (path,) = jitserve.export(folder, tmp_path)
    values = jitserve.summarize(path).values
    at = next(n for n, value in enumerate(values) if value.op.lower() == "relu")
    names = [value.spec.name for value in values[at - 1 : at + 1]]
    _, inputs, expected = next(cases(folder))
    assert len(jitserve.load(path, device)(*inputs)) == len(expected)  # Fills the cache.
    function = jitserve.load(path, device, fetch=names).function("forward")
    before, after = function.run(inputs, outputs=names)
    assert before.min() < 0
    assert_matches([after], [np.maximum(before, 0)])
    assert_matches(function(*inputs)[:-2], expected)


@pytest.mark.parametrize("name", ["paddle2/lstm", "paddle3/norms", "paddle3/while_loop"])
def test_every_listed_value_can_be_fetched(name):
    names = [value.spec.name for value in jitserve.summarize(LAYERS / name).values]
    function = jitserve.load(LAYERS / name, fetch={"forward": names}).function("forward")
    _, inputs, expected = next(cases(LAYERS / name))
    assert len(function.run(inputs, outputs=names)) == len(names) > 0
    assert_matches(function(*inputs)[: len(expected)], expected)


def test_an_unknown_value_is_refused_with_the_nearest_names():
    with pytest.raises(jitserve.NotFoundError, match=r"nearest names are: relu_0\.tmp_0"):
        jitserve.load(LAYERS / "paddle2/mlp", fetch=["relu_0.tmp_9"])
    with pytest.raises(jitserve.NotFoundError, match="cannot fetch from function 'other'"):
        jitserve.load(LAYERS / "paddle2/mlp", fetch={"other": ["x"]})
