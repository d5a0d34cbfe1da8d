"""Runs the samples, and notes what each channel of some tensors holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.compiling import compile_model
from jitserve_engines.runtime.engine import Run
from jitserve_engines.tensors.signature import Array
from jitserve_engines.tools.deviation import Samples

Place = tuple[str, int]
"""A tensor's name, and the axis of its channels."""

_KEPT_ROWS = 4096


@dataclass
class Channels:
    """Each array has an entry for each channel. The range always includes 0."""

    low: Array
    high: Array
    total: Array
    squares: Array
    rows: int = 0
    kept: list[Array] = field(default_factory=list)
    """Some rows of each sample, which show how the channels vary together."""

    def add(self, rows: Array, keep: int) -> None:
        chosen = np.random.default_rng(self.rows).permutation(len(rows))[:keep]
        self.kept.append(rows[chosen])
        self.low = np.minimum(self.low, rows.min(0, initial=0))
        self.high = np.maximum(self.high, rows.max(0, initial=0))
        self.total = self.total + rows.sum(0, np.float64)
        self.squares = self.squares + np.einsum("rc,rc->c", rows, rows)
        self.rows += len(rows)

    @property
    def is_usable(self) -> bool:
        return bool(np.isfinite(self.squares).all() and self.squares.any())

    @property
    def mean(self) -> Array:
        return self.total / self.rows

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self.squares / self.rows - self.mean**2, 0))


def calibrate(model: ir.Model, places: Iterable[Place], samples: Samples) -> dict[Place, Channels]:
    places = list(dict.fromkeys(places))
    engine = compile_model(showing(model, [name for name, _ in places]), rewritten=False)
    found: dict[Place, Channels] = {}
    keep = max(1, _KEPT_ROWS // len(samples))
    for seed, inputs in enumerate(samples):
        for place, tensor in zip(places, engine.run(inputs, Run(seed=seed)), strict=True):
            width = tensor.shape[place[1]]
            channels = found.setdefault(place, Channels(*np.zeros((4, width))))
            with np.errstate(all="ignore"):
                channels.add(np.moveaxis(tensor, place[1], -1).reshape(-1, width), keep)
    return found


def showing(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """A copy whose outputs are those float tensors."""
    model = model.clone()
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    model.graph.outputs.clear()
    for number, name in enumerate(names):
        shown = ir.val(f"shown#{number}", ir.DataType.FLOAT)
        model.graph.append(ir.node("Identity", [values[name]], outputs=[shown], name=shown.name))
        model.graph.outputs.append(shown)
    return model
