"""Saves ops that Paddle for CPUs refuses to add to a program, in both dialects.

A case computes the op's results with other ops and passes them through `stand_in`. Its `rewrite`
is `replaced_by(...)`, which puts the op in place of the stand-ins.
"""

import json
from pathlib import Path

import paddle

from tests.op_cases.case import DIALECT

_PIR_KINDS = {bool: "0.a_bool", int: "0.a_i64", float: "0.a_f32", str: "0.a_str"}


def stand_in(inputs, results):
    if paddle.in_dynamic_mode():
        return results
    unused = sum(each.astype("float32").sum() for each in inputs)  # Paddle would drop them.
    return [paddle.abs(each + unused.astype(each.dtype)) for each in results]


def replaced_by(name, operands, results, **attributes):
    """`operands` maps the op's slots, in order, to positions of the case's inputs, or to None."""
    replace = _in_legacy if DIALECT == "paddle2" else _in_pir
    return lambda prefix: replace(prefix, name, operands, results, attributes)


def _in_legacy(prefix, name, operands, results, attributes):
    path = Path(f"{prefix}.pdmodel")
    program = paddle.base.core.ProgramDesc(path.read_bytes())
    block = program.block(0)
    places = [n for n in range(block.op_size()) if block.op(n).type() == "abs"]
    outputs = [block.op(n).output("Out") for n in places]
    for n in reversed(places):
        block._remove_op(n, n + 1)
    op = block._insert_op(places[0])
    op.set_type(name)
    for slot, position in operands.items():
        op.set_input(slot, [] if position is None else [f"x{position}"])
    for slot, names in zip(results, outputs, strict=True):
        op.set_output(slot, names)
    for key, value in attributes.items():
        op._set_attr(key, value)
    path.write_bytes(program.serialize_to_string())


def _in_pir(prefix, name, operands, results, attributes):
    path = Path(f"{prefix}.json")
    saved = json.loads(path.read_text())
    (block,) = saved["program"]["regions"][0]["blocks"]
    inputs = [op["O"][0]["%"] for op in block["ops"] if op["#"] == "1.data"]
    first, *others = [op for op in block["ops"] if op["#"] == "1.abs"]
    block["ops"] = [op for op in block["ops"] if op not in others]
    first["#"] = f"1.{name}"
    first["I"] = [{"%": 0 if n is None else inputs[n]} for n in operands.values()]
    first["O"] += [op["O"][0] for op in others]
    first["A"] = [
        {"N": key, "AT": {"#": _PIR_KINDS[type(value)], "D": value}}
        for key, value in attributes.items()
    ]
    path.write_text(json.dumps(saved))
