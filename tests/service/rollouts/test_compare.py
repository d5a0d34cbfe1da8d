"""`jitserve compare`."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests import onnx_models
from tests.layers import LAYERS
from tests.service.tasks.stand_ins import encoded
from tests.service.tasks.test_vision_serving import COLOURS, RED, colour_classifier
from tests.service.test_verify import with_samples

pytestmark = pytest.mark.slow


def compare(*arguments):
    command = [sys.executable, "-m", "jitserve", "compare", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.returncode, " ".join((result.stdout + result.stderr).split())


def test_a_layer_agrees_with_itself_in_every_function_on_its_stored_samples(tmp_path):
    code, text = compare(LAYERS / "paddle3/multi_combined", with_samples(tmp_path))
    assert (code, text.endswith("A and B agree.")) == (0, True), text
    assert "infer sample 1 of B agree 0" in text


def test_other_answers_fail_unless_they_are_tolerated(tmp_path):
    a, b = onnx_models.adder(tmp_path / "m/1", 1), onnx_models.adder(tmp_path / "m/2", 1.25)
    np.save(tmp_path / "x.npy", np.float32([[1, 2]]))
    code, text = compare(a, b, "-i", tmp_path / "x.npy")
    assert (code, text.endswith("differ in: answers.")) == (1, True), text
    assert "x.npy DIFFER 0.25" in text
    code, text = compare(a, b, "--tolerance", 0.3, "--max-slowdown", 0)
    assert (code, text.endswith("differ in: speed.")) == (1, True), text


def test_a_model_that_answers_in_strings_is_compared_on_generated_inputs(tmp_path):
    code, text = compare(model := onnx_models.echo(tmp_path / "a"), model, "-f", "BYTES")
    assert (code, "generated agree" in text) == (0, True), text


def test_a_changed_signature_is_shown_with_the_calls_that_it_breaks(tmp_path):
    code, text = compare(onnx_models.adder(tmp_path / "a", 1), onnx_models.lookup(tmp_path / "b"))
    assert (code, text.endswith("differ in: signatures, answers.")) == (1, True), text
    assert "B FAILS: there is no input 'x'" in text


def test_python_functions_are_compared_on_files(tmp_path):
    for name, more in (("a", 0), ("b", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "functions.py").write_text(
            "import jitserve\n@jitserve.function\n"
            f"def size(file: bytes) -> dict:\n    return {{'n': len(file) + {more}}}\n"
        )
    (tmp_path / "page.bin").write_bytes(b"abc")
    code, text = compare(tmp_path / "a", tmp_path / "b", tmp_path / "page.bin", "--allow-python")
    assert (code, "page.bin DIFFER 2" in text) == (1, True), text


def test_a_task_is_compared_by_its_answers_and_not_by_its_preview(tmp_path):
    a = colour_classifier(tmp_path / "a")
    b = colour_classifier(tmp_path / "b", COLOURS.replace("red", "rose"))
    (tmp_path / "red.png").write_bytes(encoded(RED))
    code, text = compare(a, b, tmp_path / "red.png")
    assert (code, "red.png DIFFER" in text, "preview" in text) == (1, True, False), text


def test_a_lower_version_does_not_stand_in_for_one_that_cannot_load(tmp_path):
    good = onnx_models.adder(tmp_path / "m/1", 1)
    shutil.copytree(good, tmp_path / "m/2")
    (tmp_path / "m/2/model.onnx").write_bytes(b"damaged")
    code, text = compare(good, tmp_path / "m")
    assert (code, "error: " in text and "version 2" in text) == (2, True), text
