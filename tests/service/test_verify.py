"""`jitserve verify`, and the stored samples that a model must pass before it is ready."""

import dataclasses
import importlib.util
import json
import os
import shutil
import zipfile

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from jitserve_engines.errors import LoadError
from jitserve_engines.formats.versions import find_files
from jitserve_engines.verification.checking import compare, require_stored_samples
from jitserve_engines.verification.generating import generate_inputs
from jitserve_engines.verification.sample_file import (
    EMPTY_LIST,
    Sample,
    Tolerance,
    read_samples,
    samples_path,
    write_samples,
)
from tests import onnx_models
from tests.layers import DIALECTS, LAYERS, assert_matches, cases
from tests.layouts import copy_layer

# Stored by `jitserve verify --store` with Paddle 3.3.1. Users have such files: never replace it.
VERSION_1 = LAYERS.parent / "samples" / "version1.samples.npz"
SAMPLES = "model.samples.npz"


def with_samples(root, name="m", change=None):
    folder = shutil.copytree(LAYERS / "paddle3/multi_combined", root / name)
    shutil.copy(VERSION_1, folder / SAMPLES)
    if change:
        *others, last = read_samples(VERSION_1)
        write_samples(folder / SAMPLES, [*others, dataclasses.replace(last, **change(last))])
    return folder


def shifted(sample):
    return {"outputs": [output + np.float32(0.01) for output in sample.outputs]}


def require(folder, **options):
    return require_stored_samples(find_files(folder), [jitserve.load(folder)], **options)


def verify(*arguments):
    result = CliRunner().invoke(app, ["verify", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def test_samples_of_format_version_1_still_open_and_pass(tmp_path):
    samples = read_samples(VERSION_1)
    assert [sample.function for sample in samples] == ["forward", "forward", "infer", "infer"]
    assert (samples[0].source, samples[0].tolerance) == ("Paddle 3.3.1", Tolerance(1e-3, 1e-4))
    assert samples[0].inputs["x"].shape == (3, 8)
    assert require(with_samples(tmp_path)) == 4


def test_tensors_of_every_kind_are_stored_exactly(tmp_path):
    arrays = [
        np.array([1.5, -np.inf], ml_dtypes.bfloat16),
        np.array(2**62 + 1),
        np.zeros((0, 2), bool),
    ]
    inputs = dict(zip(("../a", "file", "模型"), arrays, strict=True))
    write_samples(tmp_path / SAMPLES, [Sample("f", inputs, arrays, Tolerance(0, 0.5), "Paddle")])
    (sample,) = read_samples(tmp_path / SAMPLES)
    assert (list(sample.inputs), sample.tolerance) == (list(inputs), Tolerance(0, 0.5))
    assert_matches([*sample.inputs.values(), *sample.outputs], arrays * 2, 0, 0)
    assert os.listdir(tmp_path) == [SAMPLES]  # noqa: PTH208


def test_a_model_is_ready_only_if_its_samples_pass_on_every_device(serve, tmp_path):
    with_samples(tmp_path, "right")
    (with_samples(tmp_path, "wrong", shifted) / "jitserve.toml").write_text(
        'devices = ["cpu:0", "cpu:1"]' if len(os.sched_getaffinity(0)) > 1 else ""
    )
    (with_samples(tmp_path, "damaged") / SAMPLES).write_bytes(VERSION_1.read_bytes()[:-40])
    server = serve(tmp_path)
    ready = {
        m: server.get(f"/v1/models/{m}").json()["ready"] for m in ("right", "wrong", "damaged")
    }
    assert ready == {"right": True, "wrong": False, "damaged": False}
    assert server.get("/v2/health/ready").status_code != 200
    for device in ("cpu:0", "cpu:1") if len(os.sched_getaffinity(0)) > 1 else ("cpu",):
        assert f"function 'infer', output 'fetch_name_0', on {device}:" in server.log
    assert f"{SAMPLES} are damaged" in server.log


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"function": "gone"}, "function 'gone' on cpu: .* no function"),
        (lambda s: {"inputs": {"x": np.zeros((1, 9), "float32")}}, r"refused: .*\[1, 9\]"),
        (lambda s: {"outputs": []}, "got 1 outputs, expected 0"),
        (lambda s: {"outputs": [s.outputs[0].astype("float64")]}, "expected float64"),
        (lambda s: {"tolerance": Tolerance(np.nan, 0)}, "damaged"),
    ],
)
def test_samples_of_another_model_fail_the_load(tmp_path, change, message):
    with pytest.raises(LoadError, match=message):
        require(with_samples(tmp_path, change=change))


def test_samples_of_an_excluded_function_are_skipped(tmp_path):
    assert require(with_samples(tmp_path, change=shifted), exclude=["infer"]) == 2


def test_no_damage_to_the_file_goes_unnoticed(tmp_path):
    whole, original = VERSION_1.read_bytes(), read_samples(VERSION_1)
    for position in range(0, len(whole), 23):
        flipped = whole[:position] + bytes([whole[position] ^ 0x11]) + whole[position + 1 :]
        for contents in (whole[:position], flipped):
            (tmp_path / SAMPLES).write_bytes(contents)
            try:
                samples = read_samples(tmp_path / SAMPLES)
            except LoadError:
                continue
            for got, want in zip(samples, original, strict=True):  # A byte that means nothing.
                assert_matches(
                    [got.inputs["x"], *got.outputs], [want.inputs["x"], *want.outputs], 0, 0
                )


@pytest.mark.parametrize(("version", "message"), [(2, "format version 2"), (1, "damaged")])
def test_later_formats_and_pickles_are_refused(tmp_path, version, message):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(tmp_path / SAMPLES, "w") as new:
        manifest = {**json.loads(old.read("manifest.json")), "version": version}
        new.writestr("manifest.json", json.dumps(manifest))
        for name in set(old.namelist()) - {"manifest.json"}:
            with new.open(name, "w") as member:
                np.save(member, np.array([{}], object))
    with pytest.raises(LoadError, match=message):
        read_samples(tmp_path / SAMPLES)


def test_samples_keep_their_name_when_a_bare_model_moves(tmp_path):
    shutil.copy(LAYERS / "paddle2/no_params/model.pdmodel", tmp_path / "__model__")
    assert samples_path(find_files(tmp_path)) == tmp_path / "__model__.samples.npz"


@pytest.mark.parametrize(
    ("got", "expected", "matches"),
    [
        ([np.nan, np.inf, 1.0005], [np.nan, np.inf, 1.0], True),
        ([1.002], [1.0], False),
        ([np.nan], [1.0], False),
        ([1.0], [np.nan], False),
        ([1e300], [np.inf], False),
        ([2**62], [2**62 + 1], False),
        ([[1.0]], [1.0], False),
        ([], [], True),
        (np.zeros((0, 3)), np.empty(0, EMPTY_LIST), True),
        (np.zeros((3, 0)), np.empty(0, EMPTY_LIST), False),
    ],
)
def test_what_counts_as_a_match(got, expected, matches):
    comparison = compare("y", np.array(got), np.array(expected), Tolerance())
    assert (comparison.problem is None) == matches


def test_generated_inputs_are_varied_seeded_and_accepted(tmp_path):
    adder = jitserve.load(onnx_models.adder(tmp_path / "adder", 1)).function("forward")
    first, second = (call["x"] for call in generate_inputs(adder, {}, 0))
    assert first.min() < 0 < first.max()
    assert all(a != b for a, b in zip(first.shape, second.shape, strict=True))
    assert (generate_inputs(adder, {}, 0)[0]["x"] == first).all()
    assert (generate_inputs(adder, {}, 1)[0]["x"] != first).all()
    assert generate_inputs(adder, {"x": (2, 5)}, 0)[1]["x"].shape == (2, 5)
    lookup = jitserve.load(onnx_models.lookup(tmp_path / "lookup")).function("forward")
    assert all(call["ids"].max() < 8 for call in generate_inputs(lookup, {}, 0))


@pytest.mark.skipif(importlib.util.find_spec("paddle") is not None, reason="Paddle is installed")
def test_without_paddle_only_stored_samples_are_checked(tmp_path):
    status, text = verify(with_samples(tmp_path, "right"))
    assert status == 0 and "All outputs match" in text and "cannot import Paddle" in text
    status, text = verify(with_samples(tmp_path, "wrong", shifted))
    assert status == 1 and "0.01" in text and "MISMATCH" in text and "1 of 4 outputs differ" in text
    for arguments in ([LAYERS / "paddle3/mlp"], [tmp_path / "right", "--store"]):
        status, text = verify(*arguments)
        assert status == 1 and "is not verified" in text and "--python" in text
    assert (tmp_path / "right" / SAMPLES).read_bytes() == VERSION_1.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "x=2,9"], "expected [-1, 8]"),
        (["--shape", "y=2,8"], "the inputs are: x"),
        (["--shape", "x=two"], "expected the form"),
        (["--function", "gone"], "It has: forward, infer"),
        (["--input", "missing.npz"], "cannot read missing.npz"),
        (["--python", "no-such-python"], "cannot run no-such-python"),
    ],
)
def test_mistaken_options_are_explained(arguments, message):
    status, text = verify(LAYERS / "paddle3/multi_combined", *arguments)
    assert status == 1 and message in text


@pytest.mark.parametrize("dialect", DIALECTS)
def test_real_paddle_computes_the_stored_outputs(tmp_path, dialect):
    if not (python := os.environ.get(f"{dialect.upper()}_PYTHON")):
        pytest.skip("needs Paddle: `make verify-test`")
    folder = copy_layer(f"{dialect}/multi_combined", tmp_path)
    status, text = verify(folder, "--python", python, "--store")
    assert status == 0 and "as jitserve reads them" not in text
    assert require(folder) == 4

    given = [case for case in cases(folder) if case[0] == "infer"]
    for n, (_, inputs, _) in enumerate(given):
        np.savez(tmp_path / f"{n}.npz", *inputs)
    files = [f"--input={tmp_path}/{n}.npz" for n in range(len(given))]
    assert verify(folder, "--python", python, "--store", "-f", "infer", *files)[0] == 0
    kept, _, *stored = read_samples(folder / SAMPLES)
    assert kept.function == "forward"
    for sample, (_, _, outputs) in zip(stored, given, strict=True):
        assert_matches(sample.outputs, outputs)

    before = (folder / SAMPLES).read_bytes()
    exact = ["--rtol", "0", "--atol", "0", "--shape", "x=64,8"]
    status, text = verify(folder, "--python", python, "--store", *exact)
    assert status == 1 and "MISMATCH" in text and (folder / SAMPLES).read_bytes() == before
