"""`serve`, `inspect`, `verify` and `jitserve.load` agree on which version a path means."""

import re

import pytest
from typer.testing import CliRunner

import jitserve
from jitserve.cli.commands import app
from jitserve.repository.scanning.scan import Root, scan
from jitserve.repository.sources.registry import open_source
from jitserve.settings import SourceSettings
from tests.onnx_models import adder
from tests.serving import Server

# For each path: what lies there, and the model, the version and its amount that it means.
LAYOUTS = {
    "checkpoint": ({"1": 1, "1/5000": 9}, ("checkpoint", 1, 1)),
    "empty": ({"1": 1, "2": None}, ("empty", 1, 1)),
    "too_deep": ({"1": 1, "2/5000": 9}, ("too_deep", 1, 1)),
    "loose": ({".": 1, "2": None}, ("loose", 1, 1)),
    "pinned": ({"1": 1, "2": 2, "jitserve.toml": "versions = [1]"}, ("pinned", 1, 1)),
    "named/2": ({".": 2, "5000": 9, "../3": 3}, ("named", 2, 2)),
    "chosen/2/": ({".": 2, "../3": 3, "../jitserve.toml": "versions = 3"}, ("chosen", 2, 2)),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for path, (contents, _) in LAYOUTS.items():
        (folder / path).mkdir(parents=True)
        for name, what in contents.items():
            if isinstance(what, str):
                (folder / path / name).write_text(what)
            elif what is None:
                (folder / path / name).mkdir()
            else:
                adder(folder / path / name, what)
    return folder


@pytest.fixture(scope="module")
def server(root):
    with Server(*(f"{root}/{path}" for path in LAYOUTS)) as running:
        yield running


@pytest.mark.slow
@pytest.mark.parametrize("path", LAYOUTS)
def test_every_command_means_the_same_version(root, server, path):
    model, version, amount = LAYOUTS[path][1]
    reply = server.post(f"/v1/models/{model}/functions/forward", {"inputs": [[0]]}).json()
    assert (reply["version"], reply["outputs"]["y"]) == (str(version), [[amount]])
    assert jitserve.load(f"{root}/{path}").forward([[0]])[0] == amount
    shown = CliRunner().invoke(app, ["inspect", f"{root}/{path}"]).output
    assert f"\n{model}, version {version}:" in f"\n{shown}"


def test_no_model_is_named_by_a_number(root, server, tmp_path, monkeypatch):
    assert server.get("/v1/models").json()["models"] == sorted(m for _, (m, *_) in LAYOUTS.values())
    adder(tmp_path / "m/1/5000", 9)
    found = scan([Root(tmp_path / "m")])
    assert not found.models and "m/1/5000 is not served" in min(found.skipped)
    monkeypatch.chdir(root / "checkpoint/1")
    assert list(scan([open_source(".", SourceSettings()).root]).models) == ["checkpoint"]
    assert jitserve.load(".").forward([[0]])[0] == 1


def test_two_folders_with_one_number_are_refused_by_name(tmp_path):
    both = f"{adder(tmp_path / 'm/01', 5)} and {adder(tmp_path / 'm/1', 1)} are each version 1."
    with pytest.raises(jitserve.LoadError, match=re.escape(both)):
        jitserve.load(tmp_path / "m")
    assert both in scan([Root(tmp_path)]).models["m"].versions[1].obstacle.reason
    assert jitserve.load(tmp_path / "m/01").forward([[0]])[0] == 5
    assert scan([Root(tmp_path / "m/01")]).models["m"].versions[1].obstacle is None


def test_only_the_number_that_two_models_share_is_refused(tmp_path):
    for name, amount in {"01": 5, "1": 1, "002": 2}.items():
        adder(tmp_path / name, amount)
    (tmp_path / "2").mkdir()
    assert jitserve.load(tmp_path).forward([[0]])[0] == 2
    (model,) = scan([Root(tmp_path)]).models.values()
    assert [number for number, each in model.versions.items() if each.obstacle] == [1]
