"""A damaged file loads, or gives an `Error`. It never hangs, crashes or exhausts memory.

`FUZZ_ROUNDS=2000 pytest tests/engines/test_formats_damage.py` searches for longer.
"""

import contextlib
import json
import os
import random
import struct

import onnx_ir as ir
import pytest

from jitserve_engines.errors import Error, LoadError
from jitserve_engines.formats import find_layer, read_layer, schema
from jitserve_engines.loading import load
from tests.engines.lowered import function_models
from tests.layouts import copy_layer

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 15))
ODD_NUMBERS = [0, 1, -1, -2, 3, 7, 2**31 - 1, -(2**31)]
ODD_VALUES = [*ODD_NUMBERS, 2**40, 2**63 - 1, 0.5, 1e300, None, True, "", "1.if", [], [[]], {}]


def damage_bytes(data, rng):
    start = rng.randrange(len(data))
    end = start + rng.choice([1, 1, 1, 4, 64])
    filling = [rng.randbytes(end - start), b"\xff" * (end - start), b"", data[start:end] * 2]
    return data[:start] if rng.random() < 0.1 else data[:start] + rng.choice(filling) + data[end:]


def json_places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from json_places(node[key])


def damage_json(data, rng):
    """Keeps the syntax, so as to get past the parser."""
    program = json.loads(data)
    places = list(json_places(program))
    node, key = rng.choice(places)
    alike = [other[key] for other, other_key in places if other_key == key]
    node[key] = json.loads(json.dumps(rng.choice(rng.choice([ODD_VALUES, alike]))))
    return json.dumps(program).encode()


def protobuf_places(message):
    for field, value in message.ListFields():
        if field.message_type is None:
            yield message, field.name
        else:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from protobuf_places(child)


def damage_protobuf(data, rng):
    program = schema.parse("Program", data)
    places = list(protobuf_places(program))
    message, name = rng.choice(places)
    alike = [
        getattr(other, name)
        for other, key in places
        if type(other) is type(message) and key == name
    ]
    value = rng.choice(alike)
    if isinstance(value, int | float | str):
        setattr(message, name, rng.choice([value, type(value)(rng.choice(ODD_NUMBERS))]))
    else:
        items = list(value)
        if items and type(items[0]) is int:
            items[rng.randrange(len(items))] = rng.choice(ODD_NUMBERS)
        getattr(message, name)[:] = items
    return program.SerializeToString()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("paddle2/multi_combined/model.pdmodel", damage_bytes),
        ("paddle2/multi_combined/model.infer.meta", damage_bytes),
        ("paddle3/multi_combined/model.pdiparams", damage_bytes),
        ("paddle3/mlp/model.json", damage_bytes),
        *(
            (f"paddle3/{name}/model.json", damage_json)
            for name in ("while_loop", "if_else", "slicing")
        ),
        *(
            (f"paddle2/{name}/model.pdmodel", damage_protobuf)
            for name in ("while_loop", "if_else", "slicing")
        ),
    ],
)
def test_damaged_paddle_file_loads_or_gives_an_error(file, damage, tmp_path):
    layer, name = file.rsplit("/", 1)
    assert count_refusals(copy_layer(layer, tmp_path) / name, damage) > 0


def test_damaged_onnx_file_loads_or_gives_an_error(tmp_path):
    path = tmp_path / "exported" / "model.onnx"
    path.parent.mkdir()
    ir.save(function_models(copy_layer("paddle3/if_else", tmp_path))["forward"], path)
    assert count_refusals(path, damage_bytes) > 0


def count_refusals(path, damage):
    original, loaded = path.read_bytes(), 0
    for seed in range(ROUNDS):
        path.write_bytes(damage(original, random.Random(seed)))
        with contextlib.suppress(Error):
            load(path.parent)
            loaded += 1
    return ROUNDS - loaded


def tensor_header(dims, lod_levels=0):
    desc = schema.parse("TensorDesc", b"")
    desc.dtype, desc.dims[:] = 5, dims
    return struct.pack("<IQIi", 0, lod_levels, 0, desc.ByteSize()) + desc.SerializeToString()


@pytest.mark.parametrize(
    "header",
    [
        tensor_header([2**40, 2**40]),
        tensor_header([0, 2**62, 2**62]),
        tensor_header([-4]),
        tensor_header([1] * 100),
        tensor_header([1], lod_levels=2**60),
    ],
)
def test_impossible_tensor_is_refused_before_it_is_allocated(header, tmp_path):
    folder = copy_layer("paddle3/mlp", tmp_path)
    (folder / "model.pdiparams").write_bytes(header)
    with pytest.raises(LoadError, match="damaged"):
        read_layer(find_layer(folder))


@pytest.mark.parametrize("target", [0, 1, 99])
def test_block_that_contains_itself_or_is_missing_is_refused(target, tmp_path):
    path = copy_layer("paddle2/while_loop", tmp_path) / "model.pdmodel"
    program = schema.parse("Program", path.read_bytes())
    loop = program.blocks[1].ops.add()
    loop.CopyFrom(next(op for op in program.blocks[0].ops if op.name == "while"))
    next(each for each in loop.attributes if each.name == "sub_block").block = target
    path.write_bytes(program.SerializeToString())
    with pytest.raises(LoadError, match=f"block {target} is missing or is used twice"):
        load(path)


@pytest.mark.parametrize(("depth", "message"), [(7, "loops nest"), (60, "nest"), (400, "damaged")])
def test_deep_nesting_is_refused(depth, message, tmp_path):
    path = copy_layer("paddle3/no_params", tmp_path) / "model.json"
    program = json.loads(path.read_text())
    ops = program["program"]["regions"][0]["blocks"][0]["ops"]
    ops.append("LOOPS")
    opening = '{"#":"1.while","I":[{"%":1}],"O":[],"regions":[{"blocks":[{"args":[],"ops":['
    loops = opening * depth + "]}]}]}" * depth
    path.write_text(json.dumps(program).replace('"LOOPS"', loops))
    with pytest.raises(LoadError, match=message):
        load(path)


def test_fault_in_each_of_many_nested_branches_is_reported_promptly(tmp_path):
    path = copy_layer("paddle3/no_params", tmp_path) / "model.json"
    program = json.loads(path.read_text())
    ops = program["program"]["regions"][0]["blocks"][0]["ops"]
    x, tensor = ops[0]["O"][0]["%"], ops[0]["O"][0]["TT"]
    ints = {**tensor, "D": [{"#": "0.t_i64"}, *tensor["D"][1:]]}
    inner, value = [{"#": "1.unknown", "I": [], "O": [{"%": 999, "TT": ints}]}], 999
    for n in range(1000, 1040):  # Each branch gives integers, and its `else` gives floats.
        branches = [
            [*inner, {"#": "2.yield", "I": [{"%": value}]}],
            [{"#": "2.yield", "I": [{"%": x}]}],
        ]
        regions = [{"blocks": [{"ops": branch}]} for branch in branches]
        inner = [{"#": "1.if", "I": [{"%": x}], "O": [{"%": n, "TT": ints}], "regions": regions}]
        value = n
    ops[-1]["I"] = [{"%": value}]
    ops[-1:-1] = inner
    path.write_text(json.dumps(program))
    with pytest.raises(LoadError, match="'unknown' has no lowering"):
        load(path)
