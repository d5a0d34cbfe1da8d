"""The wheel and the image's parts, as far as they can be tested without building the image."""

import os
import re
import subprocess
import sys
import zipfile

import pytest
import trustme
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.programs import DEPLOY, ROOT, output

IMAGE = DEPLOY / "image"


def test_the_wheel_holds_the_example_and_every_file_of_the_source(tmp_path):
    output(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    digits = {f"jitserve/models/digits/{file.name}" for file in (ROOT / "models/digits").iterdir()}
    assert digits and digits <= names
    for source in (ROOT / "service", ROOT / "engines"):
        files = (file for file in source.rglob("[!.]*.*") if file.suffix != ".pyc")
        assert {file.relative_to(source).as_posix() for file in files} <= names


@pytest.mark.parametrize(
    ("devices", "runtime"), [("cpu", "onnxruntime"), ("cuda:0", "onnxruntime-gpu")]
)
def test_the_image_installs_one_onnxruntime_and_only_pinned_packages(devices, runtime):
    text = (ROOT / "constraints.txt").read_text() + (IMAGE / "constraints-gpu.txt").read_text()
    pins = dict(re.findall(r"^(\S+)==(\S+)", text, re.MULTILINE))
    lines = output(sys.executable, IMAGE / "requirements.py", devices, "all", cwd=ROOT)
    names = {canonicalize_name(Requirement(line).name) for line in lines.splitlines()}
    assert names <= pins.keys()
    assert {name for name in names if "onnxruntime" in name} == {runtime}
    assert pins[runtime] == pins["onnxruntime"]


def healthcheck(server, **variables):
    command = [sys.executable, "-I", "-S", IMAGE / "healthcheck.py"]
    env = os.environ | {"JITSERVE_HOST": "0.0.0.0", "JITSERVE_PORT": str(server.port)} | variables
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_without_a_mount_the_examples_are_served_and_healthy_with_tls_and_keys(serve, tmp_path):
    certificate = tmp_path / "server.pem"
    trustme.CA().issue_cert("models.test").private_key_and_cert_chain_pem.write_to_path(certificate)
    tls = {"JITSERVE_TLS_CERT": str(certificate)}
    env = {"JITSERVE_DEFAULT_PATH": str(tmp_path / "absent"), "JITSERVE_API_KEYS": "k" * 32}
    server = serve(env=env | tls, verify=False)
    key = {"authorization": f"Bearer {'k' * 32}"}
    assert server.get("/v1/models", headers=key).json()["models"] == ["digits"]
    assert healthcheck(server, **tls).returncode == 0
    server.stop()
    assert "no answer" in healthcheck(server, **tls).stderr


@pytest.mark.slow
def test_the_examples_never_hide_a_broken_mount(serve, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "model.onnx").write_bytes(b"damaged")
    server = serve("--watch", env={"JITSERVE_DEFAULT_PATH": str(tmp_path)}, wait=False)
    server.wait_for_log("model.onnx")
    assert list(server.get("/health").json()["models"]) == ["mine"]
    checked = healthcheck(server)
    assert (checked.returncode, checked.stderr[:15]) == (1, "not ready (503)")


@pytest.mark.slow
def test_the_examples_never_hide_an_empty_mount(serve, tmp_path):
    server = serve(env={"JITSERVE_DEFAULT_PATH": str(tmp_path)}, wait=False)
    server.wait_for_log(f"found no model in {re.escape(str(tmp_path))}")
    assert server.process.wait() == 1
