import pytest

from tests import onnx_models
from tests.service.functions.folders import copy_code
from tests.service.test_sequences import recorder, slow
from tests.serving import FOR_PYTHON_TO_STOP, Server


@pytest.fixture(scope="package")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("streams")
    for name in ("s", "doomed", "reloaded"):
        (copy_code("streams", root / name) / "jitserve.toml").write_text("processes = 1")
    onnx_models.adder(root / "adder", 1)
    recorder(root / "recorder")
    slow(root / "slow")
    return root


@pytest.fixture(scope="package")
def server(root):
    flags = "--allow-python", "--grpc-port", 0, "--max-memory", "2GiB"
    env = {"JITSERVE_API_KEYS": "key", "JITSERVE_ADMIN_KEYS": "root"}
    with Server(root, *flags, env=env, patient=[FOR_PYTHON_TO_STOP]) as server:
        server.http.headers["authorization"] = "Bearer key"
        yield server
