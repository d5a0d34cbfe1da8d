"""The passes on layers that Paddle saved, and on published models."""

import onnx
import onnx_ir as ir
import pytest

from jitserve_engines.compiler.passes.traits import analyse
from tests.engines.lowered import function_models
from tests.engines.passes.graphs import assert_rows_stay_apart, normal, runner
from tests.layers import DIALECTS, LAYERS, cases, manifest
from tests.op_cases.store import STORED, read_archive, unpack
from tests.published import published

ORDINARY = ["deep_mlp", "gru", "mlp", "mobile_cnn", "norms", "transformer", "two_tower", "unet"]
MIXING = ["if_else", "mixes_rows", "while_loop"]
FAMILIES = ["attention", "convolution", "embedding", "gathering", "normalization", "recurrent"]


def as_two_calls(inputs):
    return [inputs, [array[-1:] for array in inputs]]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_layers_can_be_batched(dialect, name):
    function, inputs, _ = next(cases(LAYERS / dialect / name))
    model = function_models(LAYERS / dialect / name)[function]
    assert analyse(model).mixes_rows is None
    assert_rows_stay_apart(runner(model), as_two_calls(inputs))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", MIXING)
def test_layers_that_look_at_all_rows_cannot_be_batched(dialect, name):
    assert "rows" in analyse(function_models(LAYERS / dialect / name)["forward"]).mixes_rows


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_reason_names_the_op_as_paddle_saved_it(dialect):
    reason = analyse(function_models(LAYERS / dialect / "mixes_rows")["forward"]).mixes_rows
    assert reason.endswith("mean works across rows")


@pytest.mark.parametrize("family", FAMILIES)
def test_op_cases_that_are_accepted_keep_rows_apart(family, tmp_path):
    checked = 0
    for n, files in enumerate(read_archive(STORED / f"{family}.paddle3.tar.xz").values()):
        (folder := tmp_path / str(n)).mkdir()
        if manifest(unpack(files, folder))["refused"]:
            continue
        model = function_models(folder)["forward"]
        if analyse(model).mixes_rows is None:
            for _, inputs, _ in cases(folder):
                if len({len(x) for x in inputs}) == 1 and all(x.size for x in inputs):
                    assert_rows_stay_apart(runner(model), as_two_calls(inputs))
                    checked += 1
    assert checked


@pytest.mark.parametrize("name", ["ppocrv4_det", "ppocrv4_rec", "ppocrv2_cls"])
def test_pp_ocr_can_be_batched_and_keeps_no_scalar_op_on_an_image(name):
    model = function_models(published(name))["forward"]
    onnx.checker.check_model(ir.to_proto(model))
    traits = analyse(model)
    assert (traits.mixes_rows, traits.bounded) == (None, True)
    height = 64 if name == "ppocrv4_det" else 48
    assert_rows_stay_apart(runner(model), [[normal(rows, 3, height, 64)] for rows in (1, 2)])
    for node in model.graph:
        if node.op_type in ("Add", "Mul") and len(node.outputs[0].shape or ()) == 4:
            sources = {value.producer().op_type for value in node.inputs if value.producer()}
            has_constant = any(value.is_initializer() for value in node.inputs)
            assert not (has_constant and sources & {"Conv", "HardSwish"}), node
