"""Runs saved programs with Paddle. oracle.py starts it with the folder of a job.

It runs in the user's environment, with Paddle 2.6 or 3 and any Python that they support, so it
imports nothing of jitserve. Paddle parses the programs and reads the weights itself.
`paddle.jit.load` is not used, as it fails on several functions with combined parameters.
"""

from __future__ import annotations

import functools
import json
import sys
from pathlib import Path
from typing import Any


class UnboundError(Exception):
    """No list of names that Paddle knows fits the weights file."""


class LegacyProgram:
    def __init__(self, path: str) -> None:
        self.program = paddle.static.deserialize_program(Path(path).read_bytes())
        block = self.program.global_block()
        self.fetches = [block.var(name) for name in self.program.desc.get_fetch_target_names()]
        kind = block.create_var(name="jitserve_dense_tensor").type
        self.parameters = {
            v.name: v for v in self.program.list_vars() if v.persistable and v.type == kind
        }

    def create_parameters(self, executor: Any) -> None:
        """Loading creates them."""

    def load(self, executor: Any, path: str, names: list[str]) -> None:
        loader = paddle.static.Program()
        block = loader.global_block()
        variables = [block.create_var(name=name, persistable=True) for name in names]
        block.append_op(type="load_combine", outputs={"Out": variables}, attrs={"file_path": path})
        executor.run(loader)


class PirProgram:
    def __init__(self, path: str) -> None:
        self.program = paddle.static.Program()
        paddle.base.core.deserialize_pir_program(path, self.program)
        _, self.fetches = paddle.static.pir_io.get_pir_feed_and_fetch(self.program)
        parameters, buffers = paddle.static.pir_io.get_pir_parameters(self.program)
        self._state = parameters + buffers
        self.parameters = {value.name: value for value in self._state if value.persistable}

    def create_parameters(self, executor: Any) -> None:
        scope = paddle.static.global_scope()
        paddle.base.libpaddle.pir.create_loaded_parameter(
            self._state, scope, executor._default_executor
        )

    def load(self, executor: Any, path: str, names: list[str]) -> None:
        tensors = [tensor_named(name) for name in names]
        for tensor in tensors:  # Paddle loads only into tensors that have a place.
            tensor.set(np.zeros(1, "float32"), paddle.CPUPlace())
        paddle.base.core.load_combine_func(
            path, names, tensors, False, executor._default_executor.get_place()
        )


class Function:
    """A program with its weights, in a scope of its own."""

    def __init__(self, job: dict[str, Any], name: str) -> None:
        self._job, self._name = job, name
        self._program = open_program(job["kind"], job["programs"][name])
        self._executor = paddle.static.Executor(paddle.CPUPlace())
        self._scope = paddle.static.Scope()
        with paddle.static.scope_guard(self._scope):
            self._program.create_parameters(self._executor)
            if self._program.parameters:
                self._load_weights()

    def __call__(self, inputs: dict[str, Any]) -> list[Any]:
        with paddle.static.scope_guard(self._scope):
            outputs = self._executor.run(
                self._program.program, inputs, self._program.fetches, return_numpy=False
            )
        return [as_array(output) for output in outputs]

    def _load_weights(self) -> None:
        job, program = self._job, self._program
        if self._name in job["lent"]:
            file, *names = job["lent"][self._name]
            for name, array in read_arrays(FOLDER / file, names).items():
                tensor_named(name).set(array, paddle.CPUPlace())
        elif job["separate"]:
            folder = Path(job["programs"][self._name]).parent
            for name in program.parameters:
                program.load(self._executor, str(folder / name), [name])
        elif not (self._name in job["weights"] and self._fill(program.parameters)):
            # `combine_params=True` wrote the parameters of all functions into one file.
            programs = [open_program(job["kind"], path) for path in job["programs"].values()]
            if not self._fill({k: v for each in programs for k, v in each.parameters.items()}):
                raise UnboundError

    def _fill(self, parameters: dict[str, Any]) -> bool:
        """Whether the function's file holds just these. Paddle refuses to read a part of one."""
        path = self._job["weights"].get(self._name, self._job["combined"])
        try:
            self._program.load(self._executor, path, sorted(parameters))
        except Exception:
            return False
        return all(
            np.prod(tensor_named(name).shape()) == np.prod(variable.shape) or -1 in variable.shape
            for name, variable in parameters.items()
        )


def as_array(output: Any) -> Any:
    """A list of tensors is stacked. An empty one has no dtype: see `EMPTY_LIST` in sample_file."""
    if not isinstance(output, list) and not type(output).__name__.endswith("TensorArray"):
        return np.array(output)
    return np.stack([np.array(item) for item in output]) if len(output) else np.empty(0, "V1")


def open_program(kind: str, path: str) -> LegacyProgram | PirProgram:
    return PirProgram(path) if kind == "pir" else LegacyProgram(path)


def tensor_named(name: str) -> Any:
    return paddle.static.global_scope().var(name).get_tensor()


def read_arrays(path: Path, names: list[str]) -> dict[str, Any]:
    with np.load(path) as archive:
        return {name: archive[f"arr_{n}"] for n, name in enumerate(names)}


def report(name: str, **facts: Any) -> None:
    (FOLDER / "partial").write_text(json.dumps(facts))
    (FOLDER / "partial").replace(FOLDER / name)


def summary(error: Exception) -> str:
    """Paddle puts the cause last, after the stack of the code that built the program."""
    text = " ".join(str(error).rpartition("Error Message Summary:")[2].split()).lstrip("- ")
    return text[-400:] or type(error).__name__


def main() -> None:
    job = json.loads((FOLDER / "job.json").read_text())
    paddle.enable_static()
    function = functools.lru_cache(1)(lambda name: Function(job, name))
    for number, call in enumerate(job["calls"]):
        try:
            inputs = read_arrays(FOLDER / f"in{number}.npz", call["inputs"])
            answers = [function(call["function"])(inputs) for _ in range(call["times"])]
        except Exception as error:
            unbound = isinstance(error, UnboundError)
            report(f"out{number}.json", error=summary(error), unbound=unbound)
        else:
            np.savez(FOLDER / f"out{number}.npz", *(x for each in answers for x in each))
            report(f"out{number}.json", outputs=len(answers[0]))


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    try:
        import paddle  # isort: skip (first, so that it is what a bare Python is said to lack)
        import numpy as np
    except Exception as error:
        report("paddle.json", error=summary(error))
    else:
        report("paddle.json", version=paddle.__version__)
        main()
