"""Runs the image that deploy/image/build-with-buildah.sh built. Only `make image-check` does this.

buildah's chroot isolation has no read-only root and no PID namespace. So most checks start the
image's own entry point, user and environment with `unshare` and `chroot`, which give both.
"""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import jitserve
from tests.deploy.programs import ROOT, output
from tests.published import published
from tests.service.grpc_calls import request, stub_for
from tests.serving import Server

WORK = (ROOT / ".cache" / "image").resolve()
BUILDAH = ("buildah", f"--root={WORK}/storage", f"--runroot={WORK}/run", "--storage-driver=vfs")
DIGITS = ROOT / "models" / "digits"
LOOPBACK = ("JITSERVE_HOST=127.0.0.1", "JITSERVE_PORT=0", "JITSERVE_GRPC_PORT=0")
MOST_MEGABYTES = 300
# What the extras `vision`, `text` and `remote` add is their makers' to decide.
EXTRAS = (
    "cv2 opencv PIL pillow pi_heif pypdfium2 tokenizers safetensors "
    "boto google/cloud cryptography huggingface_hub hf_xet"
)

CONFINE = """
root=$1 user=$2 models=$3; shift 3
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs -o mode=755 dev "$root/dev"
for n in null urandom; do touch "$root/dev/$n"; mount --bind /dev/$n "$root/dev/$n"; done
[ -z "$models" ] || mount --bind -o ro "$models" "$root/models"
mount -o remount,bind,ro "$root"
exec chroot --userspec="$user" "$root" env -i "$@"
"""


def inspect(image):
    return json.loads(output(*BUILDAH, "inspect", "--type=image", image))


def megabytes(image):
    return sum(layer["size"] for layer in json.loads(inspect(image)["Manifest"])["layers"]) / 1e6


class Container:
    def __init__(self, image):
        self.config = inspect(image)["Docker"]["config"]
        self.name = output(*BUILDAH, "from", "--pull-never", image, timeout=600).strip()
        self.root = Path(output(*BUILDAH, "mount", self.name).strip())

    def confined(self, *variables, models=None):
        """The start of a command that runs as process 1, with nothing that it can write to."""
        if models:
            (self.root / "models").mkdir(exist_ok=True)
        elif (self.root / "models").exists():
            (self.root / "models").rmdir()
        unshare = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
        script = ("sh", "-ec", CONFINE, "sh", self.root, self.config["User"], models or "")
        return [*unshare, *script, *self.config["Env"], *variables]

    def serve(self, models=None, **options):
        assert self.config["Cmd"] == ["serve"]  # Which Server adds.
        command = [*self.confined(*LOOPBACK, models=models), *self.config["Entrypoint"]]
        return Server(command=command, **options)

    def is_healthy(self, server, models=None):
        kind, *check = self.config["Healthcheck"]["Test"]
        assert kind == "CMD"
        command = self.confined(f"JITSERVE_PORT={server.port}", models=models)
        return subprocess.run([*command, *check]).returncode == 0

    def remove(self):
        output(*BUILDAH, "rm", self.name)


@pytest.fixture(scope="module")
def container():
    made = Container("jitserve")
    assert not (made.root / "models").exists()
    yield made
    made.remove()


@pytest.fixture
def start(container):
    servers = []

    def start(*arguments, **options):
        servers.append(container.serve(*arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        if server.process.poll() is None:  # A change of user undoes unshare's --kill-child.
            os.kill(first_process(server), signal.SIGKILL)
        server.stop()


def first_process(server):
    pid = server.process.pid
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def check_digits(server, name):
    x = np.random.default_rng(0).random((500, 64), np.float32)  # A helper process decodes it.
    (expected,) = jitserve.load(DIGITS).forward(x)
    np.testing.assert_allclose(server.call(name, "forward", x)[0], expected, rtol=1e-5, atol=1e-6)


def test_it_is_small_compiled_and_has_no_compiler_or_paddle(container):
    home = container.root / "opt" / "jitserve"
    base, whole = megabytes("jitserve-base"), megabytes("jitserve")
    parts = (home.glob(f"lib/*/site-packages/{name}*/**/*") for name in EXTRAS.split())
    extras = sum(file.stat().st_size for files in parts for file in files) / 1e6
    print(
        f"\nuncompressed: base {base:.0f} MB, {whole - base:.0f} MB above it, {extras:.0f} extras"
    )
    assert whole - base - extras < MOST_MEGABYTES
    assert len(list(home.glob("lib/**/*.py"))) == len(list(home.glob("lib/**/*.pyc")))
    assert not [*container.root.glob("usr/bin/*cc"), *home.glob("lib/*/site-packages/paddle*")]
    built = home.glob("lib/*/site-packages/jitserve/wire/compiled/*.so")
    sources = (ROOT / "service/jitserve/wire/compiled").glob("*.c")
    assert {file.name for file in built} == {f"{file.stem}.abi3.so" for file in sources} != set()


def test_every_package_has_its_pinned_version(container):
    pinned = set((ROOT / "constraints.txt").read_text().replace("-", "_").splitlines())
    found = container.root.glob("opt/jitserve/lib/*/site-packages/*.dist-info")
    installed = {folder.stem.lower().replace("-", "==") for folder in found}
    assert {line.partition("==")[0] for line in installed - pinned} == {"jitserve"}


def test_trimming_left_every_module_importable(container):
    code = """
import importlib, pkgutil, jitserve, jitserve_engines
for package in jitserve, jitserve_engines:
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        try:
            module.name.endswith("__main__") or importlib.import_module(module.name)
        except ModuleNotFoundError as error:
            print(error.name)
"""
    absent = output(*container.confined(), "python", "-c", code).split()
    assert set(absent) <= {"openvino", "paddle"}


def test_it_serves_the_examples_unprivileged_and_read_only_and_stops_on_sigterm(container, start):
    server = start()
    check_digits(server, "digits")
    assert "JITSERVE_GRPC_PORT=8001" in container.config["Env"]
    reply = stub_for(server).ModelInfer(request("digits", x=np.zeros((1, 64), np.float32)))
    assert reply.outputs[0].shape == [1, 10]
    assert server.get("/docs").status_code == 200
    assert container.is_healthy(server)
    process = Path("/proc", str(first_process(server)))
    assert re.search(r"Uid:\s+10001\s.*NSpid:[^\n]*\s1\n", (process / "status").read_text(), re.S)
    assert re.search(r" / ro[, ]", (process / "mountinfo").read_text())
    os.kill(first_process(server), signal.SIGTERM)
    assert server.process.wait(60) == 0
    assert "stopping" in server.log
    assert not container.is_healthy(server)


def test_it_serves_what_is_mounted_instead(container, start, tmp_path):
    tmp_path.chmod(0o755)
    output("cp", "-r", DIGITS, tmp_path / "mine")
    server = start(tmp_path)
    assert server.get("/v1/models").json()["models"] == ["mine"]
    check_digits(server, "mine")
    assert container.is_healthy(server, tmp_path)


def test_it_reads_a_page_with_published_folders(start, tmp_path):
    for name in ("ppocrv4_det", "ppocrv4_rec", "ppocr_alphabet"):
        output("cp", "-r", published(name), tmp_path)
    output("chmod", "-R", "a+rX", tmp_path)
    page = (ROOT / "examples/receipts/receipt.png").read_bytes()
    reply = start(tmp_path).post("/v1/models/ocr/functions/read", files={"image": page})
    assert reply.json()["outputs"]["result"][0]["text"] == "CORNER BAKERY"


@pytest.mark.parametrize(
    ("mode", "said"), [(0o755, "found no model in /models"), (0o700, "Permission denied")]
)
def test_an_empty_or_unreadable_mount_is_an_error(container, tmp_path, mode, said):
    tmp_path.chmod(mode)
    command = [*container.confined(*LOOPBACK, models=tmp_path), "jitserve", "serve"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 1
    assert said in done.stdout + done.stderr


def test_under_buildah_it_fills_its_compile_cache(container):
    code = "import jitserve; print(jitserve.load('/mnt').function_names)"
    run = (*BUILDAH, "run", "--isolation=chroot", f"--volume={DIGITS}:/mnt:ro", container.name)
    assert "forward" in output(*run, "--", "python", "-c", code)
    entries = list((container.root / "var/cache/jitserve").iterdir())
    assert {entry.stat().st_uid for entry in entries} == {10001}
