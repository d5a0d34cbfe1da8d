import os
import socket

import huggingface_hub
import pytest

from jitserve.repository.sources import failures
from tests.onnx_models import adder
from tests.service.sources.servers import Site, running


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """No library looks for credentials, and whatever is meant for another host ends up here."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "GOOGLE_", "HF_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            trap.requests.append(host)
            raise OSError(f"{host} is not this machine")
        return resolve(host, *arguments, **options)

    with running(trap := Site()) as url:
        variables = {
            "HTTP_PROXY": url,
            "HTTPS_PROXY": url,
            "NO_PROXY": "127.0.0.1",
            "AWS_ACCESS_KEY_ID": "dummy-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            "HF_TOKEN": "dummy-secret",
            "HF_HOME": str(tmp_path / "hf"),
            "JITSERVE_CACHE_DIR": str(tmp_path / "cache"),
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
        monkeypatch.setattr(failures, "_PAUSES", (0, 0))
        huggingface_hub.close_session()  # It keeps the proxies that were set when it was opened.
        yield
        huggingface_hub.close_session()
    assert trap.requests == []


@pytest.fixture
def site():
    with running(server := Site()) as server.url:
        yield server


@pytest.fixture(scope="session")
def adds(tmp_path_factory):
    """The bytes of an ONNX model, by the amount that it adds."""
    folder = tmp_path_factory.mktemp("adders")
    return {n: (adder(folder, n) / "model.onnx").read_bytes() for n in range(1, 5)}
