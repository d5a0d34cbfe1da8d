"""Models with known answers: the stored op cases, and ONNX's own backend tests."""

import functools
import json
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from tests.layers import cases, numbered
from tests.op_cases.store import STORED, read_archive, unpack

ONNX_FILE = "model.onnx"


@dataclass(frozen=True)
class Case:
    name: str
    files: dict
    """The contents of a layer's folder, by file name."""
    calls: list
    """Pairs of inputs and the right outputs."""
    rtol: float
    atol: float
    bad: tuple = ()
    """Inputs that must be refused."""


def op_cases():
    """Paddle's answers, named `op/FAMILY.DIALECT/CASE`."""
    return (make() for _, make in op_case_makers())


def op_case_makers():
    """Each case's name and a function that makes it, so that a sample reads only its own arrays."""
    for path in sorted(STORED.glob("*.tar.xz")):
        for name, files in read_archive(path).items():
            if not json.loads(files["expected.json"])["refused"]:
                full_name = f"op/{path.name.removesuffix('.tar.xz')}/{name}"
                yield full_name, functools.partial(_op_case, full_name, files)


def _op_case(name, files):
    expected = json.loads(files["expected.json"])
    with tempfile.TemporaryDirectory() as scratch:
        folder = unpack(files, Path(scratch))
        calls = [(inputs, outputs) for _, inputs, outputs in cases(folder)]
        bad = tuple(map(_inputs_in, sorted(folder.glob("bad*.npz"))))
    return Case(name, files, calls, expected["rtol"], expected["atol"], bad)


def onnx_case_makers():
    """ONNX's answers, named `onnx/CASE`. The package computes them as it is imported."""
    from onnx.backend.test.case import model, node

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        collected = [*node.collect_testcases(None), *model.collect_testcases()]
    for case in collected:
        if case.model is not None:  # Otherwise it would have to be downloaded.
            name = f"onnx/{case.name.removeprefix('test_')}"
            yield name, functools.partial(_onnx_case, name, case)


def _onnx_case(name, case):
    calls = [tuple([_array(v) for v in side] for side in pair) for pair in case.data_sets]
    return Case(name, {ONNX_FILE: case.model.SerializeToString()}, calls, case.rtol, case.atol)


def _inputs_in(path):
    with np.load(path) as arrays:
        return numbered(arrays, "in")


def _array(value):
    """Sequences and optionals stay as they are, since a model that passes them is refused."""
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return value
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind in "US" else array
