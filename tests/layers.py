"""The small layers in data/layers, saved by real Paddle together with its own outputs."""

import json
from pathlib import Path

import numpy as np

LAYERS = Path(__file__).parent / "data" / "layers"
DIALECTS = ("paddle2", "paddle3")
REFUSED = {
    "paddle2/rare_linalg": "cholesky",
    "paddle3/rare_linalg": "cholesky",
    "paddle3/unused_params_combined": "ambiguous",
}
ALL = sorted(f"{path.parent.name}/{path.name}" for path in LAYERS.glob("paddle?/*"))
LOADABLE = [name for name in ALL if name not in REFUSED]


def manifest(folder):
    return json.loads((folder / "expected.json").read_text())


def cases(folder):
    """Yield the function's name, its inputs and Paddle's outputs for each case."""
    for case in manifest(folder)["cases"]:
        with np.load(folder / case["file"]) as arrays:
            yield case["function"], numbered(arrays, "in"), numbered(arrays, "out")


def numbered(arrays, stem):
    count = sum(name.startswith(stem) for name in arrays)
    return [arrays[f"{stem}{n}"] for n in range(count)]


def assert_matches(outputs, expected, rtol=1e-3, atol=1e-4):
    assert len(outputs) == len(expected)
    for n, (got, want) in enumerate(zip(outputs, expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"output {n}"
        if want.dtype.kind in "biuO":
            np.testing.assert_array_equal(got, want, err_msg=f"output {n}")
        else:
            got, want = got.astype("float64"), want.astype("float64")
            np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=f"output {n}")
