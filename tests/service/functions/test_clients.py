"""`jitserve.Client`, `jitserve call` and the manual's example."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from tests import onnx_models
from tests.service.functions.folders import post, result

pytestmark = pytest.mark.slow

BINARY = bytes(range(256))
MANUAL = Path(__file__).parents[3] / "docs/reference/python-functions.md"


def test_the_client_sends_and_returns_plain_values(server):
    with jitserve.Client(server.url, "values") as client:
        function = client.function
        assert repr(function("add")) == "add(a: int, b: float = ...) -> (result: float)"
        assert function("add")(2) == [2.5]
        assert function("shout").by_name("é", times=2) == {"result": "ÉÉ"}
        assert function("reverse")(BINARY) == [BINARY[::-1]]
        assert function("reverse")(b"ab") == [b"ba"]
        assert function("sizes")([]) == [[]]
        assert function("dtype")(np.int16([1])) == ["int16"]
        (doubled,) = function("double")([[1, 2]])
        assert (doubled.dtype, doubled.tolist()) == (np.float32, [[2, 4]])
        assert function("answer")({"title": "", "data": BINARY})[0]["title"] == "256 bytes"
        for name, values in {"add": (), "shout": ("a", 9), "answer": (object(),)}.items():
            with pytest.raises(jitserve.InputError):
                function(name)(*values)


def test_the_command_line_sends_any_file(server, tmp_path, monkeypatch):
    def call(arguments, text=None):
        ran = CliRunner().invoke(app, ["call", server.url, *arguments.split()], text)
        assert ran.exit_code == 0, ran.exception
        return ran.stdout and json.loads(ran.stdout)["outputs"]["result"]

    monkeypatch.chdir(tmp_path)
    Path("page.png").write_bytes(BINARY)
    np.save("x.npy", np.float32([0.7]))
    call("values.reverse page.png -o out.bin")
    assert Path("out.bin").read_bytes() == BINARY[::-1]
    assert call("values.sizes files=page.png files=page.png") == [256, 256]
    assert call("values.reverse -", '{"inputs": {"data": "YWI=", "keep": 1}}') == "Yg=="
    assert call("values.double x.npy") == [1.4]
    assert call("values.add -", '{"a": 1}') == 1.5


def test_the_manuals_example_answers_as_shown(serve, tmp_path):
    text = MANUAL.read_text()
    model = onnx_models.adder(tmp_path / "my-model", 1)
    (model / "functions.py").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    inputs = json.loads(re.search(r"-d '(.*?)'", text)[1])["inputs"]
    answer = result(post(serve(model, "--allow-python"), "my-model.guess", **inputs))
    assert json.dumps({"result": answer}) in text
