"""Reads small models, and valid inputs for them, from the short form that `seeds.txt` describes."""

import re
from pathlib import Path

import numpy as np
import onnx

_TYPES = {"f": "float", "i": "int32", "l": "int64", "u": "uint8", "s": "string"}
_DOMAINS = {"ml": "ai.onnx.ml", "ms": "com.microsoft"}
_ONE_NODE = re.compile(r"(?:(?P<domain>\w\w)\.)?(?P<op>\w+(?:<.*>)?)\((?P<operands>.*)\)")
_SEVERAL_NODES = re.compile(r"\((?P<operands>.*?)\) (?P<body>\{.*\})")
_OPERAND = re.compile(r'""|(\w+)(\[[\d,]*\])?(=\{.*?\})?')


def written_seeds():
    """Yield a name, a model and its inputs."""
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    for number, line in enumerate(lines, 1):
        if line and not line.startswith("#"):
            model, inputs = parse(line)
            ops = [node.op_type for node in model.graph.node if node.op_type != "Constant"]
            yield f"written/{'+'.join(dict.fromkeys(ops))}:{number}", model, inputs


def parse(line):
    opset, results, rest = line.split(" ", 2)
    parts = (_ONE_NODE.fullmatch(rest) or _SEVERAL_NODES.fullmatch(rest)).groupdict()
    names, declared = [], []
    for n, found in enumerate(_OPERAND.finditer(parts["operands"])):
        dtype, shape, values = found.groups("")
        names.append(f"x{n}" if dtype else '""')
        declared += [f"{_TYPES.get(dtype, dtype)}{shape} x{n}{values}"] if dtype else []
    outputs = {f"y{n}": _TYPES[letter] for n, letter in enumerate(results)}
    imports, op = f'"": {opset}', parts.get("op")
    if domain := _DOMAINS.get(parts.get("domain")):
        imports, op = f'{imports}, "{domain}": 1', f"{domain}.{op}"
    body = parts.get("body") or f"{{ {', '.join(outputs)} = {op}({', '.join(names)}) }}"
    typed = ", ".join(f"{dtype}[] {name}" for name, dtype in outputs.items())
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> g ({', '.join(declared)}) => ({typed}) {body}"
    )
    given = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    del model.graph.initializer[:]
    random = np.random.default_rng(0)
    return model, [given.get(value.name, _invented(value, random)) for value in model.graph.input]


def _invented(value, random):
    """Floats between 0.1 and 1, or else zeros and ones."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    shape = [size.dim_value for size in value.type.tensor_type.shape.dim]
    return np.asarray(random.uniform(0.1, 1 if dtype.kind == "f" else 2, shape)).astype(dtype)
