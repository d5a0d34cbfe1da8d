"""Gets Paddle's own answers from a subprocess, so that Paddle is never imported here."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from jitserve_engines.errors import Error
from jitserve_engines.formats import LayerFiles, PaddleFunction, read_layer
from jitserve_engines.tensors.signature import Array
from jitserve_engines.verification.checking import DRAWS, spread
from jitserve_engines.verification.sample_file import Sample, Tolerance, as_plain

_SCRIPT = Path(__file__).with_name("paddle_script.py")
_ADVICE = "Run `pip install paddlepaddle`, or name a Python that has it with --python."


class NoPaddleError(Error):
    """There is no Paddle that can read the layer."""


@dataclass(frozen=True)
class Call:
    function: str
    inputs: Mapping[str, Array]
    is_random: bool = False
    """Whether Paddle must answer it several times, to show how far its answers spread."""


@dataclass(frozen=True)
class Answers:
    results: Sequence[Sample | str]
    """For each call, Paddle's outputs, or why it gave none."""

    borrowed_weights: Collection[str]
    """The functions whose weights Paddle could not name itself, and so got from our reader."""


def ask_paddle(
    files: LayerFiles,
    calls: Sequence[Call],
    tolerance: Tolerance,
    python: str | None,
    timeout: float,
) -> Answers:
    """Run `calls` with the Paddle of `python`: a program, a virtual environment, or this Python."""
    if files.kind == "onnx":
        raise NoPaddleError("it is an ONNX model, which Paddle cannot run.")
    with tempfile.TemporaryDirectory(prefix="jitserve-verify-") as name:
        job = _Job(Path(name), files, calls, _interpreter(python), timeout)
        job.run()
        unbound = {c.function for n, c in enumerate(calls) if job.report(n).get("unbound")}
        if unbound:
            job.lend_weights(unbound)
            job.run()
        return Answers([job.result(n, tolerance) for n in range(len(calls))], sorted(unbound))


class _Job:
    """The folder through which paddle_script.py is given its work, and answers."""

    def __init__(
        self, folder: Path, files: LayerFiles, calls: Sequence[Call], python: str, timeout: float
    ) -> None:
        self._folder, self._files, self._calls = folder, files, calls
        self._python, self._timeout = python, timeout
        self._lent: dict[str, list[str]] = {}
        self._ending = ""
        for number, call in enumerate(calls):
            np.savez(folder / f"in{number}.npz", *map(as_plain, call.inputs.values()))

    def run(self) -> None:
        files = self._files
        job = {
            "kind": files.kind,
            "programs": {name: path.absolute() for name, path in files.programs.items()},
            "weights": {name: path.absolute() for name, path in files.weights.items()},
            "combined": files.combined_weights and files.combined_weights.absolute(),
            "separate": files.separate_parameters,
            "lent": self._lent,
            "calls": [
                {"function": c.function, "inputs": list(c.inputs), "times": _times(c)}
                for c in self._calls
            ],
        }
        (self._folder / "job.json").write_text(json.dumps(job, default=str))
        self._ending = self._run_script()
        paddle = self._read("paddle.json")
        if "version" not in paddle:
            cause = paddle.get("error", self._ending)
            raise NoPaddleError(f"{self._python} cannot import Paddle ({cause}). {_ADVICE}")
        if files.kind == "pir" and paddle["version"].startswith(("1.", "2.")):
            raise NoPaddleError(
                f"Paddle {paddle['version']} cannot read what Paddle 3 saved. "
                "Name a Python that has Paddle 3 with --python."
            )

    def lend_weights(self, functions: Collection[str]) -> None:
        saved = read_layer(self._files, self._files.programs.keys() - set(functions))
        for name, function in saved.functions.items():
            assert isinstance(function, PaddleFunction)
            path = self._folder / f"weights{len(self._lent)}.npz"
            np.savez(path, *map(as_plain, function.weights.values()))
            self._lent[name] = [path.name, *function.weights]

    def report(self, number: int) -> dict[str, Any]:
        return self._read(f"out{number}.json")

    def result(self, number: int, tolerance: Tolerance) -> Sample | str:
        source = f"Paddle {self._read('paddle.json')['version']}"
        report = self.report(number)
        if "outputs" not in report:
            return f"{source} failed: {report.get('error', self._ending)}"
        call, count = self._calls[number], report["outputs"]
        with np.load(self._folder / f"out{number}.npz") as archive:
            arrays = [archive[f"arr_{n}"] for n in range(count * _times(call))]
        arrays = [x.view(ml_dtypes.bfloat16) if x.dtype == np.uint16 else x for x in arrays]
        spreads = tuple(spread(arrays[n::count], tolerance) for n in range(count) if call.is_random)
        return Sample(call.function, call.inputs, arrays[:count], tolerance, source, spreads)

    def _read(self, name: str) -> dict[str, Any]:
        path = self._folder / name
        return dict(json.loads(path.read_text())) if path.exists() else {}

    def _run_script(self) -> str:
        """Returns how it ended, which explains any answer that is missing."""
        # Paddle 3 reads the older dialect only if it is told to before it is imported.
        flags = {"FLAGS_enable_pir_api": "0"} if self._files.kind == "legacy" else {}
        try:
            done = subprocess.run(
                [self._python, _SCRIPT, self._folder],
                env={**os.environ, **flags},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"it did not finish within {self._timeout:g} s; raise --timeout"
        except OSError as error:
            raise NoPaddleError(
                f"cannot run {self._python}: {error.strerror}. {_ADVICE}"
            ) from error
        last_words = " ".join(done.stderr.decode(errors="replace").split())[-300:]
        return f"it ended with status {done.returncode}: {last_words}"


def _times(call: Call) -> int:
    return DRAWS if call.is_random else 1


def _interpreter(python: str | None) -> str:
    if python is None:
        return sys.executable
    path = Path(python).expanduser()
    return shutil.which(path / "bin/python") or shutil.which(path) or python
