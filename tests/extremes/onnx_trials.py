"""Trials of ONNX files, with extreme inputs, constants and attributes."""

import functools
import random
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.reference

from jitserve_engines.loading import load
from tests.conformance.cases import ONNX_FILE
from tests.extremes.inputs import INTEGERS, extreme_calls, large_calls, other_ranks
from tests.extremes.onnx_cases import attribute_types, kernel_types
from tests.extremes.trial import Trial

_OTHER_TYPES = ("float64", "float16", "int32", "int64")
_INT, _INTS, _FLOATS = (getattr(onnx.AttributeProto, kind) for kind in ("INT", "INTS", "FLOATS"))
_SLICE_TAKES_OPERANDS = 10
_EMPTY_CALLS_OF_AN_ATTRIBUTE = 8
# Inputs whose sizes onnxruntime must know at load.
_FIXED_INPUTS = {
    "CausalConvWithState": (1,),
    "EmbedLayerNormalization": range(2, 7),
    "MatMulNBits": (5,),
    "QEmbedLayerNormalization": range(2, 7),
    "Resize": range(1, 4),
}
# Cases on whose odd calls ONNX's evaluator is no authority, by a part of their name.
_WITHOUT_AN_ORACLE = (
    # ONNX does not say what these give:
    *("ReduceMean", "reduce_mean", "sce_mean"),  # the mean of nothing,
    "affine_grid_2d_align_corners",  # an axis of one point,
    "attention_3d_with_past",  # a mask of one column,
    *("center_crop_pad", "compress_1", "squeeze"),  # too few sizes, too many flags, no axes,
    *("nllloss", "quantizelinear"),  # a negative class, a scale of 0,
    *("string_split", "strnorm"),  # empty strings.
    "lstm_with_peepholes",  # It ignores the lengths of sequences.
    "SequenceInsert",  # It takes a place after the last item for the first.
    "maxpool_with_argmax",  # For a window larger than the image, ONNX's inference contradicts it.
    "resize_tf_crop_and_resize",  # A point on the edge may be rounded to either side.
)


def onnx_trials(seeds, seed, constants):
    """`constants` is how many of each case's extreme calls are also saved in a file."""
    seen = set()
    for name, saved, inputs in seeds:
        model, key = with_open_shapes(saved), f"{seed} {name}"
        trial = functools.partial(_trial, name)
        calls = functools.partial(_calls, inputs, key)
        oracle, is_written = _oracle(name, model), name.startswith("written/")
        yield trial("inputs", (_copy, model), calls, oracle=oracle, is_valid=is_written)
        yield trial("threads", (_copy, model), functools.partial(large_calls, inputs), threads=2)
        yield trial("any rank", (_of_any_rank, model), functools.partial(other_ranks, inputs))
        if len(inputs) > 1:
            first_only = functools.partial(_calls, inputs[:1], key)
            yield trial("weights", (_with_weights, model, inputs, 1), first_only)
            any_rank = _with_weights, _of_any_rank(model), inputs, 1
            yield trial("weights, any rank", any_rank, functools.partial(other_ranks, inputs[:1]))
        for dtype in _OTHER_TYPES:
            if _has_kernel(model, inputs, dtype) and _is_new(seen, model, dtype):
                retyped = [a.astype(dtype) if a.dtype == "float32" else a for a in inputs]
                retyped_calls = functools.partial(_calls, retyped, key)
                yield trial(f"type {dtype}", (_with_types, model, retyped), retyped_calls)
        for number in range(constants):
            call = functools.partial(_drawn_call, inputs, key, number)
            fed = functools.partial(_fed_part, call, number % 2)
            yield trial(f"constants {number}", (_with_call, model, call, number % 2), fed)
        for setting in _attribute_changes(model, inputs):
            if _is_new(seen, model, str(setting)):
                change, few = "{} = {}".format(*setting), functools.partial(_few_calls, inputs, key)
                yield trial(change, (_with_attribute, model, *setting), few)


def _trial(case, change, recipe, calls, **options):
    """`recipe` is a function that makes the model, and its arguments."""

    def load_model():
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(recipe[0](*recipe[1:]), Path(folder, ONNX_FILE))
            return load(folder)

    return Trial(case, change, load_model, calls, **options)


def _is_new(seen, model, change):
    key = tuple((node.domain, node.op_type) for node in model.graph.node), change
    return key not in seen and not seen.add(key)


def _calls(inputs, key):
    return extreme_calls(inputs, random.Random(key))


def _few_calls(inputs, key):
    calls = _calls(inputs, key)
    empty = [call for call in calls if any(not array.size for array in call[1])]
    return calls[:1] + empty[:_EMPTY_CALLS_OF_AN_ATTRIBUTE]


def _drawn_call(inputs, key, number):
    """Calls of odd shapes are fewer than those of odd values, and find more."""
    draws, calls = random.Random(f"{key} {number}"), _calls(inputs, key)
    weights = [1 if "=" in words else 4 for words, _ in calls]
    return draws.choices(calls, weights)[0]


def _fed_part(call, fed):
    words, inputs = call()
    return [(words, inputs[:fed])]


def _oracle(name, model):
    """ONNX's evaluator. It raises where it has no answer."""
    if any(part in name for part in _WITHOUT_AN_ORACLE):
        return None
    names = [value.name for value in model.graph.input]
    evaluator = functools.cache(lambda: onnx.reference.ReferenceEvaluator(model))
    return lambda inputs: evaluator().run(None, dict(zip(names, inputs, strict=False)))


def _has_kernel(model, inputs, dtype):
    spelled = f"tensor({dtype.replace('float64', 'double')})"
    has_floats = bool(inputs) and inputs[0].dtype == "float32"
    return has_floats and all(spelled in kernel_types()[n.op_type] for n in model.graph.node)


def _copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def with_open_shapes(model):
    """Equal sizes get one name, since some fusions want equal names."""
    model = _copy(model)
    del model.graph.value_info[:]
    kept = _FIXED_INPUTS.get(model.graph.node[0].op_type, ())
    for position, value in enumerate(model.graph.input):
        for size in () if position in kept else value.type.tensor_type.shape.dim:
            size.dim_param = f"was_{size.dim_value}"
    for value in model.graph.output:
        for size in value.type.tensor_type.shape.dim:
            size.Clear()
    return model


def _of_any_rank(model):
    model = _copy(model)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.ClearField("shape")
    return model


def _with_types(model, inputs):
    model = _copy(model)
    for value, array in zip(model.graph.input, inputs, strict=False):
        value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    for value in model.graph.output:
        value.ClearField("type")
    return model


def _with_weights(model, arrays, fed):
    """Only the first `fed` inputs stay inputs."""
    model = _copy(model)
    graph = model.graph
    for value, array in zip(graph.input[fed:], arrays[fed:], strict=False):
        graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    del graph.input[fed:]
    return model


def _with_call(model, call, fed):
    """The call's shapes are in the file, and so are its inputs after the first `fed`."""
    model, arrays = _copy(model), call()[1]
    for value, array in zip(model.graph.input, arrays, strict=False):
        for size, length in zip(value.type.tensor_type.shape.dim, array.shape, strict=False):
            size.dim_value = length
    _slice_the_output(model)
    return _with_weights(model, arrays, fed)


def _slice_the_output(model):
    """Another op must then work with what is inferred for it."""
    if model.graph.output[0].type.tensor_type.shape.dim and _opset(model) >= _SLICE_TAKES_OPERANDS:
        bounds = [onnx.numpy_helper.from_array(np.array([n]), f"bound{n}") for n in (1, 9, -1)]
        model.graph.initializer.extend(bounds)
        operands = [model.graph.output[0].name, *(each.name for each in bounds)]
        model.graph.node.append(onnx.helper.make_node("Slice", operands, ["sliced"]))
        model.graph.output[0].name = "sliced"


def _opset(model):
    return next((each.version for each in model.opset_import if not each.domain), 0)


def _main_node(model):
    return max(model.graph.node, key=lambda node: (node.op_type != "Constant", len(node.attribute)))


def _attribute_changes(model, inputs):
    """Yield names and values, also for the attributes that the case leaves out."""
    node = _main_node(model)
    given = {each.name: each for each in node.attribute}
    spatial = max(inputs[0].ndim - 2, 1) if inputs else 1
    kinds = attribute_types().get((node.domain, node.op_type), {})
    for name, kind in (kinds | {name: each.type for name, each in given.items()}).items():
        if kind == _INT:
            yield from ((name, number) for number in INTEGERS)
        elif kind == _INTS:
            ones = [1] * spatial * (2 if name == "pads" else 1)
            usual = list(given[name].ints) if name in given else ones
            yield from ((name, each) for each in (usual[:-1], [*usual, 1]))
            for number in INTEGERS:
                yield from ((name, each) for each in ([number] * len(usual), [*usual[:-1], number]))
        elif kind == _FLOATS and name in given:
            usual = list(given[name].floats)
            yield from ((name, each) for each in (usual[:-1], usual[:1], [0.0] * len(usual)))


def _with_attribute(model, name, value):
    model = _copy(model)
    node = _main_node(model)
    kind = next((each.type for each in node.attribute if each.name == name), None)
    kind = kind or (_INT if isinstance(value, int) else _INTS)
    kept = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, onnx.helper.make_attribute(name, value, attr_type=kind)])
    return model
