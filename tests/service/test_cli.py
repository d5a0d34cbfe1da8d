"""`jitserve serve` and `jitserve inspect`, as typed."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from jitserve.cli.commands import app
from jitserve.settings import Settings
from tests.layers import LAYERS, assert_matches, cases
from tests.onnx_models import adder, save
from tests.serving import PATIENCE

# The first image of the data set.
ZERO = [0, 0, 5, 13, 9, 1, 0, 0, 0, 0, 13, 15, 10, 15, 5, 0, 0, 3, 15, 2, 0, 11, 8, 0]
ZERO += [0, 4, 12, 0, 0, 8, 8, 0, 0, 5, 8, 0, 0, 9, 8, 0, 0, 4, 11, 0, 1, 12, 7, 0]
ZERO += [0, 2, 14, 5, 10, 12, 0, 0, 0, 0, 6, 13, 10, 0, 0, 0]


def run(*arguments):
    command = [sys.executable, "-m", "jitserve", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def test_without_a_path_the_trained_example_is_served(serve):
    server = serve(env={"JITSERVE_ENGINES": "3"})
    image = np.array([ZERO], "float32")
    (scores,), (embedding,) = (server.call("digits", f, image) for f in ("forward", "embed"))
    labels = server.get("/v1/models/digits/attributes/labels").json()["value"]
    assert labels[scores.argmax()] == "0" and scores.max() > 0.9
    assert np.linalg.norm(embedding) == pytest.approx(1)
    assert re.search(r"digits +1 +embed +x: float32\[-1, 64\].* 3 on cpu", server.log)


@pytest.mark.slow
def test_settings_choose_a_layer_its_functions_and_its_devices(serve, tmp_path):
    folder = shutil.copytree(LAYERS / "paddle2/multi_combined", tmp_path / "m")
    adder(folder, 1, "unrelated.onnx")
    text = 'prefix = "model"\nexclude = ["forward"]\nbatching = false\ndevices = ["cpu:0", "cpu:1"]'
    (folder / "jitserve.toml").write_text(text)
    server = serve(folder)
    described = server.get("/v1/models/m").json()
    assert (list(described["functions"]), described["devices"]) == (["infer"], ["cpu:0", "cpu:1"])
    assert not described["functions"]["infer"]["batching"]["enabled"]
    for function, inputs, outputs in cases(folder):
        if function == "infer":
            assert_matches(server.call("m", function, *inputs), outputs)
    for device in described["devices"]:
        assert server.metric("jitserve_calls_total", device=device, outcome="ok") == 1


@pytest.mark.slow
def test_a_start_falls_back_to_the_highest_version_that_loads(serve, tmp_path):
    def image(g):
        g.output("y", g.op("ReduceMax", g.input("x", "float32", [-1, 3, 64, 64])))

    save(tmp_path / "m/1/model.onnx", image)
    (adder(tmp_path / "m/2", 2) / "model.onnx").write_bytes(b"damaged")
    server = serve(tmp_path)
    assert "version 2 cannot load" in server.log
    assert server.get("/v2/health/ready").status_code == 200
    line = re.search(r"^curl .*\| curl .*", server.log, re.MULTILINE)[0]
    assert b'"version":"1"' in subprocess.run(line, shell=True, capture_output=True).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param([LAYERS / "paddle3/rare_linalg"], "cholesky", marks=pytest.mark.slow),
        pytest.param(
            [LAYERS / "paddle2/mlp", LAYERS / "paddle3/mlp"],
            "two models are named 'mlp'",
            marks=pytest.mark.slow,
        ),
        ([LAYERS / "nowhere"], "nowhere"),
        pytest.param(["--devices", "tpu"], "no device 'tpu'", marks=pytest.mark.slow),
        pytest.param(["--devices", "cuda:99"], "cuda:99", marks=pytest.mark.slow),
        (["--engines", "0"], "'engines' is '0'"),
    ],
)
def test_with_nothing_to_serve_it_says_why_and_fails(arguments, message):
    result = run("serve", *arguments, "--port", 0)
    assert result.returncode == 1
    assert message in result.stderr and "Traceback" not in result.stderr


def test_a_kubernetes_service_link_is_not_a_port(monkeypatch):
    monkeypatch.setenv("JITSERVE_PORT", "tcp://127.0.0.1:80")
    monkeypatch.setenv("JITSERVE_DEVICES", "cpu:0, cpu:1")
    assert (Settings().port, Settings().devices) == (8000, ["cpu:0", "cpu:1"])


@pytest.mark.parametrize(
    ("layer", "code", "shown"),
    [
        ("paddle2/multi_combined", 0, ["infer", "x: float32[-1, 8]", "飞桨", "KiB of parameters"]),
        ("paddle3/mixes_rows", 0, ["no: "]),
        ("paddle3/rare_linalg", 1, ["x: float32[-1, 8]", "unsupported in forward: op 'cholesky'"]),
        ("paddle3/unused_params_combined", 1, ["ambiguous"]),
    ],
)
def test_inspect_describes_a_layer_even_if_it_cannot_load(layer, code, shown):
    result = CliRunner().invoke(app, ["inspect", str(LAYERS / layer)])
    assert result.exit_code == code
    assert [text for text in shown if text not in result.output] == []
