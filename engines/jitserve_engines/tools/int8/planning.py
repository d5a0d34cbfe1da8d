"""Calibrates a function once, and plans each product that is worth making int8."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping

import onnx.version_converter
import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.compiler.passes.editor import sole_user
from jitserve_engines.graph.reading import opset_of
from jitserve_engines.tools.deviation import Samples
from jitserve_engines.tools.int8.calibration import Channels, Place, calibrate
from jitserve_engines.tools.int8.products import Product, product_of
from jitserve_engines.tools.int8.rounding import Grid, balanced_grid, plain_grid, rounded_weights
from jitserve_engines.tools.int8.writing import Plan

_PER_CHANNEL_OPSET = 13
_LEAST_SHARE = 0.002  # Of all that can be saved. An op that saves less only adds noise.


class Planner:
    def __init__(self, model: ir.Model, samples: Samples) -> None:
        self.model = _prepared(model)
        """What the plans are for."""
        nodes = {product: node for node in self.model.graph if (product := product_of(node))}
        places = [*map(_data, nodes), *(_result(each) for each in nodes if not each.is_matrix)]
        seen = calibrate(self.model, places, samples) if places else {}
        usable = [each for each in nodes if seen[_data(each)].is_usable]
        rows = {each: seen[(_data if each.is_matrix else _result)(each)].rows for each in usable}
        self.savings = _worthwhile({each: each.saving(count) for each, count in rows.items()})
        """In proportion to the time that each saves."""
        readers, by_channel = defaultdict(list), opset_of(self.model) >= _PER_CHANNEL_OPSET
        for product in self.savings:
            readers[_data(product)].append(product)
        self.plans: list[Plan] = []
        for place, products in readers.items():
            grid = balanced_grid(seen[place], products)
            for each in products:
                result = None if each.is_matrix else _result_grid(nodes[each], seen[_result(each)])
                weights = rounded_weights(each, seen[place], grid, by_channel)
                self.plans.append(Plan(each, grid, weights, result))


def _data(product: Product) -> Place:
    return product.data, product.channel_axis


def _result(product: Product) -> Place:
    return product.result, product.channel_axis


def _result_grid(node: ir.Node, result: Channels) -> Grid:
    """No steps are spent on what a ReLU drops."""
    return plain_grid(result.low * (not sole_user(node.outputs[0], "Relu")), result.high)


def _worthwhile(savings: Mapping[Product, float]) -> dict[Product, float]:
    """If all are too small to gain time, they still make the file smaller."""
    least = _LEAST_SHARE * sum(max(0, each) for each in savings.values())
    gaining = {product: saving for product, saving in savings.items() if saving > least}
    return gaining or {product: product.weight.size for product in savings}


def _prepared(model: ir.Model) -> ir.Model:
    model = model.clone()
    if opset_of(model) < _PER_CHANNEL_OPSET:
        with contextlib.suppress(Exception):  # Then each weight gets one step.
            proto = onnx.version_converter.convert_version(ir.to_proto(model), _PER_CHANNEL_OPSET)
            model = ir.from_proto(proto)
    common.LiftConstantsToInitializersPass(size_limit=1)(model)
    common.NameFixPass()(model)  # Nodes and values are found by name.
    return model
