"""Small models rebuilt from bug reports and model zoos, each served on both CPU back ends."""

import shutil
from pathlib import Path

import pytest

import jitserve
from tests.layers import assert_matches, cases
from tests.serving import Server

REPORTS = Path(__file__).parent / "data" / "reports"
NAMES = sorted(f"{path.parent.name}-{path.name}" for path in REPORTS.glob("*/*"))


@pytest.fixture(scope="module", params=["cpu", pytest.param("openvino", marks=pytest.mark.slow)])
def server(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("reports")
    for name in NAMES:
        settings = shutil.copytree(REPORTS / name.replace("-", "/"), root / name) / "jitserve.toml"
        if settings.exists():  # The device is this fixture's to choose.
            settings.write_text(settings.read_text().replace('devices = ["openvino"]', ""))
    with Server(root, "--devices", request.param) as running:
        yield running


@pytest.mark.parametrize("name", NAMES)
def test_a_reported_model_gives_the_right_answer(server, name):
    assert server.get(f"/v1/models/{name}").json()["errors"] == []
    with jitserve.Client(server.url, name) as client:
        for function, inputs, outputs in cases(REPORTS / name.replace("-", "/")):
            assert_matches(client.function(function)(*inputs), outputs)
