import shutil

import pytest

from tests import onnx_models
from tests.layers import LAYERS
from tests.serving import FOR_A_WORKER_TO_COUNT, Server


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One server with default settings, for tests that change nothing in it."""
    root = tmp_path_factory.mktemp("models")
    for name in ("multi_combined", "multi_output", "two_tower", "scalars", "mixes_rows"):
        shutil.copytree(LAYERS / "paddle3" / name, root / name)
    onnx_models.adder(root / "adder", 1)
    onnx_models.adder(root / "my 模型.v2", 2)
    onnx_models.echo(root / "echo")
    onnx_models.lookup(root / "lookup")
    onnx_models.counter(root / "counter")
    env, patient = {"JITSERVE_WORKERS": ""}, [FOR_A_WORKER_TO_COUNT]
    with Server(root, "--grpc-port", 0, env=env, patient=patient) as server:
        yield server
