"""Reads a PIR program into the program form.

PIR numbers every value, but an in-place op changes its operand for all later users too. So
each id maps to a cell, which an in-place op's result shares with the operand that it changes.
"""

from collections.abc import Hashable
from typing import Any

import orjson

from jitserve_engines.formats.pir.decoding import all_attributes, attributes_of, blocks_of, declared
from jitserve_engines.formats.pir.sharing import SharedByOneBranch, always_shared
from jitserve_engines.formats.program import Block, Op, Program, Result, Variable
from jitserve_engines.formats.releases import Release
from jitserve_engines.formats.scope import Scope, check_depth

# The operand that the first result shares, where the usual rule (the first operand, if the name
# ends in `_`) does not hold. None marks ops that change only state that inference leaves alone.
_CHANGED_OPERAND = {
    "1.array_pop": 0,
    "1.assign_out_": 1,
    "1.where_": 1,
    "1.batch_norm_": None,
    "1.sync_batch_norm_": None,
    "1.fused_batch_norm_act_": None,
    "1.fused_bn_add_activation_": None,
    "1.rnn_": None,
    "1.share_data_": None,
    "1.quantize_linear_": None,
    "1.dequantize_linear_": None,
    "1.fake_quantize_range_abs_max_": None,
    "1.fake_quantize_moving_average_abs_max_": None,
    "1.fake_quantize_dequantize_moving_average_abs_max_": None,
    "1.moving_average_abs_max_scale_": None,
}
_DIALECTS = ("0.", "1.", "2.")

# By the version of the format, which each minor release has raised. It does not tell patch
# releases apart, so the last of them stands for all.
_NEWEST: Release = (3, 3, 1)
_RELEASES: dict[int, Release] = {1: (3, 0, 0), 2: (3, 1, 1), 3: (3, 2, 2), 4: _NEWEST}


def read_pir(data: bytes) -> tuple[Program, Release]:
    """The program, and the release that wrote it.

    Raises ValueError, or the error of a failed look-up, if the data is not a program.
    """
    saved = orjson.loads(data)
    if not isinstance(saved, dict) or saved.get("base_code", {}).get("magic") != "pir":
        raise ValueError("it is JSON, but not a Paddle program")
    (block,) = blocks_of(saved["program"])
    return _Reader().read(block), _RELEASES.get(saved["base_code"].get("version"), _NEWEST)


def _ids(values: Any) -> list[int]:
    return [int(value["%"]) for value in values or ()]


def _changed_operand(name: str) -> int | None:
    return _CHANGED_OPERAND.get(name, 0 if name.endswith("_") else None)


class _Reader:
    def __init__(self) -> None:
        self._cells: dict[int, int] = {}
        self._lists: dict[int, tuple[Variable, ...]] = {}
        self._absent = {0}
        self._shared = SharedByOneBranch()
        self._inputs: list[tuple[str, Variable]] = []
        self._outputs: list[tuple[int, str, int]] = []
        self._parameters: dict[str, Variable] = {}
        self._parameter_cells: dict[Hashable, Variable] = {}

    def read(self, block: Any) -> Program:
        self._changes(block, 0)
        scope = Scope()
        self._read_ops(block, scope)
        scope.refuse_state({k: v for k, v in self._parameter_cells.items() if scope.find(k)})
        outputs = sorted(self._outputs)
        results = [self._tensor(scope, value) for _, _, value in outputs]
        return Program(
            tuple(name for name, _ in self._inputs),
            tuple(name for _, name, _ in outputs),
            scope.block([variable for _, variable in self._inputs], results),
            self._parameters,
        )

    def _cell(self, value: int) -> int:
        for _ in self._cells:  # A cell may be shared in turn. A damaged file may form a ring.
            if value not in self._cells:
                break
            value = self._cells[value]
        return value

    def _changes(self, block: Any, depth: int) -> list[int]:
        """Note which ids share a cell, and return the cells that the block changes in place."""
        check_depth(depth)
        changed = []
        for op in block["ops"]:
            index = _changed_operand(op["#"])
            if index is not None and op["I"] and op["O"]:
                changed.append(self._cell(_ids(op["I"])[index]))
                self._cells[_ids(op["O"])[0]] = changed[-1]
            for inner in blocks_of(op):
                changed += self._changes(inner, depth + 1)
            self._cells.update(always_shared(op, self._cell))
        return changed

    def _outer_changes(self, op: Any, scope: Scope) -> list[int]:
        cells = (cell for block in blocks_of(op) for cell in self._changes(block, 0))
        return [cell for cell in dict.fromkeys(cells) if scope.find(cell)]

    def _operand(self, scope: Scope, value: int) -> Result:
        if value in self._absent:
            return None
        return self._lists[value] if value in self._lists else self._tensor(scope, value)

    def _tensor(self, scope: Scope, value: int) -> Variable:
        variable = scope.find(self._cell(value))
        if variable is None:
            raise ValueError(f"value {value} is used before it is defined")
        return variable

    def _define(self, scope: Scope, saved: Any) -> Result:
        value, kind = int(saved["%"]), saved.get("TT")
        if not kind or kind["#"] != "0.t_vec":
            return self._define_tensor(scope, saved)
        items = (declared(f"%{value}.{n}", item) for n, item in enumerate(kind["D"]))
        self._lists[value] = tuple(map(scope.fresh, items))
        return self._lists[value]

    def _define_tensor(self, scope: Scope, saved: Any) -> Variable:
        value = int(saved["%"] if "%" in saved else saved["#"])
        return scope.assign(self._cell(value), declared(f"%{value}", saved.get("TT")))

    def _read_ops(self, block: Any, scope: Scope) -> list[int]:
        """Returns the ids that the block yields."""
        for op in block["ops"]:
            if op["#"] == "2.yield":
                return _ids(op["I"])
            self._read_op(op, scope)
            self._shared.follow(scope)
        return []

    def _read_op(self, op: Any, scope: Scope) -> None:
        inputs = _ids(op.get("I"))
        match op["#"]:
            case "p":
                self._read_parameter(scope, op["A"][3], op["O"], (op.get("OA") or [1])[0])
            case "0.parameter":
                self._read_parameter(scope, all_attributes(op)["parameter_name"], op["O"][0], True)
            case "1.data" | "1.feed":
                name = str(all_attributes(op)["name"])
                self._inputs.append((name, self._define_tensor(scope, op["O"][0])))
            case "1.fetch":
                attributes = all_attributes(op)
                self._outputs.append((int(attributes["col"]), str(attributes["name"]), inputs[0]))
            case "0.combine":
                self._lists[_ids(op["O"])[0]] = tuple(self._tensor(scope, n) for n in inputs)
            case "0.split":
                scope.values.update(zip(_ids(op["O"]), self._lists[inputs[0]], strict=True))
            case "0.slice":
                scope.values[_ids(op["O"])[0]] = self._lists[inputs[0]][all_attributes(op)["index"]]
            case "1.if":
                self._read_if(op, scope)
            case "1.while":
                self._read_while(op, scope)
            case "1.pylayer":  # A custom gradient, around plain forward ops.
                yielded = [self._tensor(scope, n) for n in self._read_ops(blocks_of(op)[0], scope)]
                scope.values.update(zip(_ids(op["O"]), yielded, strict=True))
            case saved_name:
                name = saved_name[2:] if saved_name.startswith(_DIALECTS) else saved_name
                operands = tuple(self._operand(scope, value) for value in inputs)
                results = tuple(self._define(scope, result) for result in op["O"] or ())
                name, saved_as = (name[:-1], name) if name.endswith("_") else (name, "")
                if name in ("if", "while"):
                    raise ValueError(f"it has an op named {saved_name!r}")
                scope.ops.append(Op(name, operands, results, attributes_of(op), saved_as=saved_as))

    def _read_parameter(self, scope: Scope, name: str, result: Any, saved: bool) -> None:
        if not saved and name.endswith("__non_persistable"):  # An RNN's dropout state.
            self._absent.add(result["%"])
        elif not saved:
            unset = self._define_tensor(scope, result)
            scope.refuse([unset], f"it reads the parameter '{name}', which was not saved")
        else:
            if name not in self._parameters:
                self._parameters[name] = scope.fresh(declared(name, result["TT"]))
            scope.values[int(result["%"])] = self._parameters[name]
            self._parameter_cells[int(result["%"])] = self._parameters[name]

    def _yielded(self, scope: Scope, values: list[int], results: Any) -> list[Variable]:
        return [
            self._tensor(scope, value) if value else scope.placeholder(declared("%", like["TT"]))
            for value, like in zip(values, results or (), strict=True)
        ]

    def _read_if(self, op: Any, scope: Scope) -> None:
        condition = self._tensor(scope, _ids(op["I"])[0])
        changed = self._outer_changes(op, scope)
        branches: list[Block] = []
        sources: list[list[int]] = []
        nothing: Any = {"ops": []}
        for block in [*blocks_of(op), nothing][:2]:
            inner = Scope(scope)
            ids = self._read_ops(block, inner)
            sources.append([self._cell(n) for n in ids])
            yielded = self._yielded(inner, ids, op["O"])
            branches.append(inner.block((), yielded + [self._tensor(inner, n) for n in changed]))
        if len(branches) != 2:
            raise ValueError("an if has no branch")
        results = self._control_results(op, scope, changed)
        scope.ops.append(Op("if", (condition,), results, blocks=tuple(branches)))
        self._shared.add(scope, condition, [self._cell(n) for n in _ids(op["O"])], sources)

    def _read_while(self, op: Any, scope: Scope) -> None:
        (block,) = blocks_of(op)
        condition, *carried = _ids(op["I"])
        changed = self._outer_changes(op, scope)
        firsts = self._yielded(scope, carried, op["O"]) + [self._tensor(scope, n) for n in changed]
        operands = (self._tensor(scope, condition), tuple(firsts))
        inner = Scope(scope, is_loop=True)
        arguments = [self._define_tensor(inner, argument) for argument in block["args"]]
        arguments += [inner.assign(cell, self._tensor(scope, cell)) for cell in changed]
        again, *following = self._read_ops(block, inner)
        yielded = [self._tensor(inner, again), *self._yielded(inner, following, op["O"])]
        body = inner.block(arguments, yielded + [self._tensor(inner, n) for n in changed])
        results = self._control_results(op, scope, changed)
        scope.ops.append(Op("while", operands, results, blocks=(body,)))

    def _control_results(self, op: Any, scope: Scope, changed: list[int]) -> tuple[Variable, ...]:
        results = [
            scope.fresh(declared("%", result.get("TT")))  # Its users read the cell that it shares.
            if int(result["%"]) in self._cells
            else self._define_tensor(scope, result)
            for result in op["O"] or ()
        ]
        return (*results, *(scope.assign(cell, self._tensor(scope, cell)) for cell in changed))
