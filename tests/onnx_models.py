"""Small ONNX models whose right answers are plain to see."""

import numpy as np
import onnx_ir as ir

from jitserve.wire.datatypes import DTYPES
from jitserve_engines.graph import GraphBuilder

ENDLESS = 2**62


def save(path, build):
    g = GraphBuilder()
    build(g)
    path.parent.mkdir(parents=True, exist_ok=True)
    ir.save(g.model(), path)
    return path.parent


def adder(folder, amount, file="model.onnx"):
    """y = x + amount, for x of any rows and columns."""
    return save(folder / file, lambda g: g.output("y", g.input("x", "float32", [-1, -1]) + amount))


def counter(folder, file="model.onnx"):
    """Counts to n, one step at a time, so the caller decides how long it runs."""

    def build(g):
        n = g.input("n", "int64", [])
        (count,) = g.while_(n > 0, [g.constant(0)], lambda count: (count + 1 < n, count + 1))
        g.output("count", count)

    return save(folder / file, build)


def echo(folder):
    """A function for each V2 datatype, named after it, that returns its matrix."""
    for name, dtype in DTYPES.items():
        save(
            folder / f"model.{name}.onnx",
            lambda g, dtype=dtype: g.output("y", g.input("x", dtype, [-1, -1])),
        )
    return folder


def lookup(folder):
    """Ten times each id, and the ids, for ids below 8."""

    def build(g):
        ids = g.input("ids", "int64", [-1, -1])
        g.output("values", g.op("Gather", np.arange(8, dtype="float32") * 10, ids))
        g.output("same", ids)

    return save(folder / "model.onnx", build)
