"""Every way in which Paddle lays out a saved layer is found, and bound to the right weights."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from jitserve_engines.errors import LoadError
from jitserve_engines.formats import find_layer, holds_layer, read_layer
from jitserve_engines.formats.versions import find_files
from jitserve_engines.loading import load
from tests.layers import DIALECTS, LAYERS, assert_matches, cases, manifest
from tests.layouts import LAYOUTS, copy_layer, unpack_layout


def assert_answers_like_paddle(folder, path=None):
    layer = load(path or folder)
    for function, inputs, outputs in cases(folder):
        assert_matches(layer.function(function)(*inputs), outputs)


def read(path, **options):
    return read_layer(find_files(path), **options)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if "checkpoint" not in name])
def test_layout_answers_like_paddle(name, tmp_path):
    assert_answers_like_paddle(unpack_layout(name, tmp_path))


@pytest.mark.parametrize(
    ("program", "weights"),
    [
        ("__model__", "__params__"),
        ("__model__", "params"),
        ("model", "params"),
        ("net.pdmodel", "net.pdparams"),
    ],
)
def test_names_of_paddle_1_are_understood(program, weights, tmp_path):
    folder = unpack_layout("paddle2/inference_model", tmp_path)
    (folder / "model.pdmodel").rename(folder / program)
    (folder / "model.pdiparams").rename(folder / weights)
    assert_answers_like_paddle(folder)
    assert_answers_like_paddle(folder, folder / program)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_prefix_may_hold_dots_and_attributes_are_found(dialect, tmp_path):
    folder = unpack_layout(f"{dialect}/three_combined", tmp_path)
    files = find_layer(folder)
    assert (files.stem, list(files.programs)) == ("my.net", ["forward", "left", "right"])
    (gain,) = read_layer(files).attributes
    assert (gain.name, gain.full_name, gain.value) == ("gain", "WithGain.gain", 1.4)


@pytest.mark.parametrize("place", ["models/before_forward", "moved/2"])
def test_forward_that_paddle_2_misnames_is_found_wherever_the_folder_goes(place, tmp_path):
    folder = shutil.copytree(unpack_layout("paddle2/before_forward", tmp_path), tmp_path / place)
    files = find_layer(folder)
    assert (list(files.programs), files.notes) == (["forward", "embed", "left", "right"], ())
    assert [each.name for each in read_layer(files).attributes] == ["gain"]
    assert_answers_like_paddle(folder)


def test_function_that_paddle_2_may_have_overwritten_is_refused_until_its_owner_speaks(tmp_path):
    folder = copy_layer("paddle2/two_tower", tmp_path)
    load(folder)  # The compile cache must not get the layer past the check.
    (folder / "jitserve.toml").unlink(missing_ok=True)
    with pytest.raises(LoadError, match=r"'encode_query' may give .*skip_forward = true"):
        load(folder)
    assert "encode_query" in load(folder, skip_forward=True).function_names
    assert len(load(folder, exclude=["encode_query"]).function_names) == 1
    assert find_layer(LAYERS / "paddle3" / "two_tower").overwritten is None


def as_saved_with_an_absolute_prefix(tmp_path):
    """The files that a relative prefix scatters land in one folder, each over those before."""
    scattered, flat = unpack_layout("paddle2/before_forward", tmp_path), tmp_path / "flat"
    flat.mkdir()
    for path in sorted(scattered.rglob("model.*"), key=lambda path: len(path.parts)):
        shutil.copy(path, flat)
    return flat


@pytest.mark.parametrize("path", ["", "model", "model.embed.pdmodel"])
def test_overwritten_function_is_refused_by_every_path(path, tmp_path):
    with pytest.raises(LoadError, match="'embed' may give the answers of 'forward'"):
        load(as_saved_with_an_absolute_prefix(tmp_path) / path)


def test_forward_of_an_earlier_save_does_not_clear_a_function_but_a_save_of_its_own_does(tmp_path):
    folder = as_saved_with_an_absolute_prefix(tmp_path)
    shutil.copy(LAYERS / "paddle2" / "mlp" / "model.pdmodel", folder)
    assert find_layer(folder).overwritten == "embed"
    shutil.copy(folder / "model.pdiparams.info", folder / "model.embed.pdiparams.info")
    assert find_layer(folder).overwritten is None


def test_function_that_was_put_aside_is_not_served(tmp_path):
    folder = copy_layer("paddle2/multi_separate", tmp_path)
    (folder / "old").mkdir()
    for path in folder.glob("model.infer.*"):
        path.rename(folder / "old" / path.name)
    assert list(find_layer(folder).programs) == ["forward"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_attributes_keep_their_types_and_values(dialect):
    folder = LAYERS / dialect / "multi_combined"
    attributes = read(folder).attributes
    assert {each.name: each.value for each in attributes} == manifest(folder)["attributes"]
    assert len({each.type for each in attributes}) == 6


@pytest.mark.parametrize("target", ["", "model", "model.json", "model.pdiparams"])
def test_folder_prefix_and_file_name_the_same_layer(target):
    folder = LAYERS / "paddle3" / "multi_separate"
    assert find_layer(folder / target) == find_layer(folder)
    assert list(find_layer(folder).programs) == ["forward", "infer"]


def test_separate_parameters_are_found_by_the_prefix_that_was_saved(tmp_path):
    folder = unpack_layout("paddle3/separate", tmp_path)
    assert_answers_like_paddle(folder, folder / "model")


def test_json_wins_unless_another_file_is_named(tmp_path):
    folder = copy_layer("paddle3/no_params", tmp_path)
    shutil.copy(LAYERS / "paddle2" / "no_params" / "model.pdmodel", folder)
    files = find_layer(folder)
    assert (files.kind, files.notes) == (
        "pir",
        ("Using model.json in preference to model.pdmodel.",),
    )
    assert find_layer(folder / "model.pdmodel").kind == "legacy"


def test_unrelated_files_are_no_layer_and_disturb_none(tmp_path):
    for name in ("config.json", "model.json", "notes.meta", "._model.pdmodel"):
        (tmp_path / name).write_text("{}")
    assert not holds_layer(tmp_path)
    assert not holds_layer(tmp_path / "missing")
    shutil.copytree(LAYERS / "paddle2" / "mlp", tmp_path, dirs_exist_ok=True)
    assert find_layer(tmp_path).programs == {"forward": tmp_path / "model.pdmodel"}


def test_unrelated_prefixes_are_listed_unless_one_is_picked(tmp_path):
    folder = copy_layer("paddle3/no_params", tmp_path)
    shutil.copy(folder / "model.json", folder / "other.json")
    with pytest.raises(LoadError, match="prefixes model, other"):
        find_layer(folder)
    assert find_layer(folder, prefix="other").programs == {"forward": folder / "other.json"}


def test_function_left_by_an_earlier_save_is_refused(tmp_path):
    folder = copy_layer("paddle2/multi_separate", tmp_path)
    shutil.copy(folder / "model.infer.pdmodel", folder / "model.embed.infer.pdmodel")
    with pytest.raises(LoadError, match="'infer' is ambiguous"):
        find_layer(folder)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_paths_hold_each_file_of_a_parameter(dialect, tmp_path):
    folder = unpack_layout(f"{dialect}/separate", tmp_path)
    others = {folder / "expected.json", folder / "case0.npz"}
    assert set(find_layer(folder).paths) == set(folder.iterdir()) - others


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", ["multi_separate", "multi_combined", "two_tower"])
def test_functions_share_one_array_for_equal_weights(dialect, name):
    layer = read(LAYERS / dialect / name)
    first, second = (function.weights for function in layer.functions.values())
    shared = first.keys() & second.keys()
    assert shared
    assert all(first[key] is second[key] for key in shared)
    assert layer.parameter_bytes == sum(array.nbytes for array in {**first, **second}.values())


@pytest.mark.parametrize(
    ("name", "spare"),
    [
        ("paddle2/multi_combined", "model.pdiparams"),
        ("paddle3/multi_combined", "model.infer.pdiparams"),
        ("paddle3/two_tower", "model.encode_doc.pdiparams"),
    ],
)
def test_combined_file_stands_in_for_a_functions_own(name, spare, tmp_path):
    folder = copy_layer(name, tmp_path)
    (folder / spare).unlink()
    assert_answers_like_paddle(folder)


def test_another_functions_weights_never_stand_in(tmp_path):
    folder = copy_layer("paddle3/multi_separate", tmp_path)
    (folder / "model.infer.pdiparams").unlink()
    (folder / "model.meta").touch()  # Left by an earlier, combined save.
    with pytest.raises(LoadError, match=r"model\.infer\.pdiparams is missing"):
        read(folder)


def test_unnamed_tensors_that_fit_are_refused_as_ambiguous():
    with pytest.raises(LoadError, match=r"ambiguous.*save without combine_params"):
        read(LAYERS / "paddle3" / "unused_params_combined")


def test_broken_function_fails_the_layer_unless_excluded(tmp_path):
    folder = copy_layer("paddle3/multi_combined", tmp_path)
    (folder / "model.infer.json").write_bytes(b"")
    with pytest.raises(LoadError, match=r"model\.infer\.json is empty"):
        read(folder)
    (folder / "model.json").unlink()
    shutil.copy(LAYERS / "paddle3" / "no_params" / "model.json", folder)
    assert list(read(folder, exclude=["infer"]).functions) == ["forward"]


def test_weights_outlive_their_file_being_overwritten(tmp_path):
    folder = copy_layer("paddle3/mlp", tmp_path)
    weights = read(folder).functions["forward"].weights
    before = {name: array.copy() for name, array in weights.items()}
    with (folder / "model.pdiparams").open("r+b") as file:
        file.write(bytes((folder / "model.pdiparams").stat().st_size))
    np.testing.assert_equal(weights, before)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 1234\n"


@pytest.mark.parametrize(
    "file", ["paddle2/model.pdmodel", "paddle3/model.json", "paddle3/model.pdiparams"]
)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        (lambda data: b"", "is empty"),
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: b"<!DOCTYPE html><html>", "web page"),
        (lambda data: b"\x80\x04\x95" + data, "training checkpoint.*paddle.jit.save"),
    ],
)
def test_file_that_is_something_else_is_explained(file, change, message, tmp_path):
    dialect, name = file.split("/")
    path = copy_layer(f"{dialect}/mlp", tmp_path) / name
    path.write_bytes(change(path.read_bytes()))
    assert holds_layer(path.parent)
    with pytest.raises(LoadError, match=f"{name}.*{message}"):
        read(path.parent)


@pytest.mark.parametrize("target", ["", "model", "model.pdparams"])
def test_training_checkpoint_is_explained(target, tmp_path):
    folder = unpack_layout("paddle2/checkpoint", tmp_path)
    assert holds_layer(folder)
    with pytest.raises(LoadError, match=r"training checkpoint.*paddle\.jit\.save"):
        find_layer(folder / target)


def test_checkpoint_beside_a_program_is_not_taken_for_its_weights(tmp_path):
    folder = unpack_layout("paddle2/checkpoint", tmp_path)
    shutil.copy(LAYERS / "paddle2" / "mlp" / "model.pdmodel", folder)
    with pytest.raises(LoadError, match="training checkpoint"):
        read(folder)


@pytest.mark.parametrize(
    ("layout", "pattern", "message"),
    [
        ("paddle2/inference_model", "*.pdiparams", "model.pdiparams is missing"),
        ("paddle3/inference_model", "model.json", "model.json or model.pdmodel is missing"),
        ("paddle3/separate", "linear_1.w_0", "parameter 'linear_1.w_0'"),
    ],
)
def test_missing_file_is_named(layout, pattern, message, tmp_path):
    folder = unpack_layout(layout, tmp_path)
    next(folder.glob(pattern)).unlink()
    with pytest.raises(LoadError, match=message):
        read(folder)


def test_weights_of_another_layer_are_refused(tmp_path):
    folder = copy_layer("paddle3/mlp", tmp_path)
    shutil.copy(LAYERS / "paddle3" / "deep_mlp" / "model.pdiparams", folder)
    with pytest.raises(LoadError, match="another save"):
        read(folder)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_in_place_of_a_file_is_not_waited_for(tmp_path):
    folder = copy_layer("paddle3/mlp", tmp_path)
    (folder / "model.pdiparams").unlink()
    os.mkfifo(folder / "model.pdiparams")
    with pytest.raises(LoadError, match="not a regular file"):
        read(folder)


def test_parameter_name_cannot_leave_the_folder(tmp_path):
    folder = unpack_layout("paddle3/separate", tmp_path)
    (folder / "linear_0.w_0").rename(tmp_path / "secret")
    program = folder / "__model__.json"
    program.write_text(program.read_text().replace("linear_0.w_0", "../secret"))
    with pytest.raises(LoadError, match="outside the model's folder"):
        read(folder)


def test_finding_a_layer_leaves_onnx_unimported():
    code = (
        "import sys; from jitserve_engines.formats import find_layer; find_layer(sys.argv[1]);"
        "assert 'onnx' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, LAYERS / "paddle2" / "mlp"], check=True)
