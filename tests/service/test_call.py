"""`jitserve call`, and the files that it and `bench` read."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from jitserve import InputError, NotFoundError
from jitserve.cli.commands import app
from tests.layers import LAYERS, assert_matches, cases

MODELS = LAYERS / "paddle3"


@pytest.fixture
def call(shared_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=None):
        arguments = ["call", shared_server.url, *map(str, arguments)]
        result = CliRunner().invoke(app, arguments, stdin, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout or "null")

    return run


@pytest.mark.parametrize(
    "document",
    [
        [[1, 2]],
        {"x": [[1, 2]]},
        {"inputs": {"x": [[1, 2]]}, "outputs": ["y"]},
        {"instances": [[1, 2]]},
        {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]},
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_may_be_a_tensor_names_or_a_request(call, tmp_path, document, encoding):
    (tmp_path / "x.json").write_text(json.dumps(document), encoding)
    assert call("adder", "x.json") == {"outputs": {"y": [[2, 3]]}}


def test_a_dot_belongs_to_the_model_or_names_a_function(call):
    for name in ("my 模型.v2", "my 模型.v2.forward"):
        assert call(name, "-", stdin="[[1, NaN]]") == {"outputs": {"y": [[3, "NaN"]]}}
    with pytest.raises(NotFoundError, match="forward, infer"):
        call("multi_combined.other")
    with pytest.raises(NotFoundError, match=r"no function 'with\.dot'"):
        call("multi_combined.with.dot")


def test_numpy_files_go_by_position_or_by_name(call):
    _, (x, gain), expected = next(cases(MODELS / "scalars"))
    np.save("x.npy", x), np.save("gain.npy", gain)
    np.savez("named.npz", gain=gain, x=x), np.savez("ordered.npz", x, gain)
    for files in ("x.npy gain.npy", "gain=gain.npy x.npy", "named.npz", "ordered.npz"):
        call("scalars", *files.split(), "-o", "out.npz")
        with np.load("out.npz") as outputs:
            assert_matches(list(outputs.values()), expected)


def test_strings_pass_through_numpy_files_without_pickles(call):
    np.save("words.npy", [["飞桨", ""]])
    call("echo.BYTES", "words.npy", "--output", "out.npy")
    assert np.load("out.npy").tolist() == [["飞桨", ""]]


def test_describe_shows_functions_and_attributes(call):
    described = call("multi_combined", "--describe")
    assert described["functions"][1].startswith("infer(x: float32[-1, 8])")
    assert described["attributes"]["threshold"] == 0.625


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("adder", "missing input 'x'"),
        ("adder absent.npy", "No such file"),
        ("adder x.txt", "expected a .json"),
        ("adder text.npy", "numpy did not write it"),
        ("adder broken.json", "cannot read broken.json"),
        ("adder pickled.npy", "cannot read pickled.npy"),
        ("adder z=x.npy", "no input 'z'"),
        ("adder x.npy x.npy", "one file too many"),
        ("adder x=x.npy x=x.npy", "twice"),
        ("adder other.npz", r"has the arrays \['a', 'b'\]"),
        ("lookup x.npy", "x.npy: input 'ids' has 0.5"),
        ("lookup x.npy -o out.npy", "Use .npz"),
        ("adder x.npy -o absent/out.json", "cannot write"),
    ],
)
def test_a_wrong_file_gets_a_clear_error(call, tmp_path, arguments, message):
    np.save("x.npy", [[0.5]]), np.savez("other.npz", a=1, b=2)
    np.save("pickled.npy", np.array([[{}]], object))
    (tmp_path / "text.npy").write_text("1 2 3"), (tmp_path / "broken.json").write_text("[[1,")
    with pytest.raises(InputError, match=message):
        call(*arguments.split())
