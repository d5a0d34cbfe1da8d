"""What a user is told where a part is missing. `make gpu-wheel-test` runs those for that build."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import onnxruntime
import pytest

from jitserve_engines.backends.gpu import installation, libraries
from jitserve_engines.backends.gpu.providers import ASSERTING_OP
from jitserve_engines.backends.onnxruntime.installation import require_onnxruntime
from jitserve_engines.backends.registry import parse_devices
from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime.devices import Device
from tests.engines.runtime.graphs import LINEAR, engine_for, random

ROOT = Path(__file__).parents[3]
IS_GPU_BUILD = onnxruntime.get_device() != "CPU"
cpu_build = pytest.mark.skipif(IS_GPU_BUILD, reason="needs onnxruntime's build for CPUs")
gpu_build = pytest.mark.skipif(not IS_GPU_BUILD, reason="needs onnxruntime-gpu")
no_driver = pytest.mark.skipif(libraries._driver() is not None, reason="NVIDIA's driver is here")


def jitserve(*arguments):
    env = os.environ | {"COLUMNS": "300"}
    command = [sys.executable, "-m", "jitserve", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def pretend_installed(folder, name):
    (folder / f"{name}-1.dist-info").mkdir()
    (folder / f"{name}-1.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")


@cpu_build
@pytest.mark.parametrize("name", ["cuda", "cuda:0", "gpu:1", "tensorrt:0"])
def test_a_missing_gpu_build_says_what_to_install(name):
    with pytest.raises(DeviceError, match=r"pip install '\.\[gpu\]' && .* onnxruntime-gpu") as e:
        parse_devices([name])
    assert ("'tensorrt-cu13==10.*'" in str(e.value)) == name.startswith("tensorrt")


@cpu_build
def test_a_gpu_build_that_was_overwritten_is_named(tmp_path, monkeypatch):
    pretend_installed(tmp_path, "onnxruntime_gpu")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DeviceError, match=r"overwritten\. Run: pip install --force-reinstall"):
        parse_devices(["cuda:0"])


def test_the_leftovers_of_an_uninstalled_build_are_named(tmp_path, monkeypatch):
    pretend_installed(tmp_path, "onnxruntime_gpu")
    (tmp_path / "onnxruntime" / "capi").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "onnxruntime")
    with pytest.raises(DeviceError, match=r"files are gone.* --no-deps onnxruntime-gpu$"):
        require_onnxruntime()


@no_driver
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_gpu_that_does_not_start_is_never_replaced_by_the_cpu():
    with pytest.raises(DeviceError, match="'cuda:0' cannot be used: NVIDIA's driver is not"):
        engine_for(LINEAR, Device("cuda:0", "cuda", 2, on_host=False), w=random(64, 64))


@gpu_build
@no_driver
def test_without_a_driver_the_commands_say_so_and_nothing_else():
    listed = jitserve("devices")
    rows = {line.split()[0]: line for line in listed.stdout.splitlines()}
    assert list(rows) == ["Device", "cpu", "cpu:N", "openvino", "auto", "cuda:0", "tensorrt:0"]
    assert (listed.returncode, listed.stderr, rows["cpu"].split()[1]) == (0, "", "yes")
    assert all("driver is not installed" in rows[name] for name in ("cuda:0", "tensorrt:0"))

    served = jitserve("serve", "--devices", "cuda:0", "--port", "0")
    said = served.stdout + served.stderr
    assert served.returncode == 1
    assert "driver is not installed" in said
    assert "Traceback" not in said and "Failed to load" not in said


@gpu_build
def test_the_advice_names_the_versions_that_the_build_links_to():
    assert installation.linked_majors() == installation.PINNED_MAJORS


@gpu_build
def test_no_gpu_provider_has_a_kernel_for_the_asserting_op():
    files = list(Path(onnxruntime.__file__).parent.glob("capi/*providers_[ct]*"))
    assert len(files) == 2
    assert not any(ASSERTING_OP.encode() in file.read_bytes() for file in files)


def test_the_docs_and_the_extra_agree_with_the_advice():
    assert installation.tensorrt_command() in (ROOT / "docs/reference/gpu.md").read_text()
    assert installation.tensorrt_command().split()[-1] in (ROOT / "Makefile").read_text()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (for_gpus,) = project["optional-dependencies"]["gpu"]
    assert for_gpus.replace("-gpu[cuda,cudnn]", "") in project["dependencies"]
