"""How each server is installed and started, on loopback only."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.environments import venv_python
from benchmarks.workloads import INPUT_SHAPES, OUTPUT_SIZES

PEERS = Path(__file__).resolve().parent / "peers"

Launch = tuple[list[str], dict[str, str]]


def jitserve(models: Path, port: int, grpc_port: int | None = None) -> Launch:
    ports = ["--port", str(port), *(["--grpc-port", str(grpc_port)] if grpc_port else [])]
    return [sys.executable, "-m", "jitserve", "serve", str(models), *ports], {}


def fastapi(models: Path, port: int) -> Launch:
    flags = ["--app-dir", str(PEERS), "--port", str(port), "--no-access-log"]
    command = [sys.executable, "-m", "uvicorn", "plain_fastapi:app", *flags]
    return command, {"RACE_MODELS": str(models)}


def empty_asgi(port: int) -> Launch:
    flags = ["--app-dir", str(PEERS), "--port", str(port), "--no-access-log", "--lifespan", "off"]
    return [sys.executable, "-m", "uvicorn", "empty_asgi:app", *flags], {}


def mosec(models: Path, port: int) -> Launch:
    python = venv_python("mosec", "mosec==0.9.8", "onnxruntime", "orjson")
    flags = f"--address 127.0.0.1 --port {port} --timeout 30000 --log-level warning".split()
    return [str(python), str(PEERS / "mosec_app.py"), *flags], {"RACE_MODELS": str(models)}


def triton(models: Path, port: int, grpc_port: int) -> Launch:
    """Triton's wheel has no onnxruntime back end, so it runs it through its Python one."""
    python = venv_python("triton", "nvidia-pytriton==0.7.0", "onnxruntime", "numpy<2")
    version = "{}.{}".format(*sys.version_info)
    site = python.parent.parent / f"lib/python{version}/site-packages"
    home = site / "pytriton/tritonserver"
    stub = home / "backends/python/triton_python_backend_stub"
    shutil.copy(home / "python_backend_stubs" / version / stub.name, stub)
    stub.chmod(0o755)
    command = [
        str(home / "bin/tritonserver"),
        f"--model-repository={triton_repository(models.parent / f'triton-{port}')}",
        f"--backend-directory={home / 'backends'}",
        "--http-address=127.0.0.1",
        f"--http-port={port}",
        "--grpc-address=127.0.0.1",
        f"--grpc-port={grpc_port}",
        *(f"--allow-{part}=false" for part in ("metrics", "sagemaker", "vertex-ai")),
    ]
    return command, {
        "PYTHONHOME": sys.base_prefix,
        "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib:{site / 'nvidia_pytriton.libs'}",
        "RACE_SITE_PACKAGES": str(site),
        "RACE_MODELS": str(models),
    }


def triton_repository(folder: Path) -> Path:
    for name, shape in INPUT_SHAPES.items():
        (folder / name / "1").mkdir(parents=True)
        shutil.copy(PEERS / "triton_model.py", folder / name / "1/model.py")
        (folder / name / "config.pbtxt").write_text(
            'backend: "python" max_batch_size: 32 instance_group [{count: 2 kind: KIND_CPU}]\n'
            f'input [{{name: "x" data_type: TYPE_FP32 dims: {shape}}}]\n'
            f'output [{{name: "y" data_type: TYPE_FP32 dims: [{OUTPUT_SIZES[name]}]}}]\n'
            + ("" if name == "image" else "dynamic_batching {}\n")
        )
    return folder


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(launch: Launch, log: Path) -> Iterator[subprocess.Popen]:
    command, variables = launch
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
