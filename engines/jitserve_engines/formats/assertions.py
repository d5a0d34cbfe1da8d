"""Makes a function's outputs depend on its assertions, so that nothing prunes them.

An `assert` in a file has no result. Here it becomes `assert(condition, x) -> x`, and a token goes
through each one, out of its blocks, and into the function's first output.
"""

from dataclasses import replace

import numpy as np

from jitserve_engines.formats.program import Block, Literal, Op, Variable, variables_in


def chain_assertions(body: Block) -> Block:
    if not body.results or not _asserts(body):
        return body
    start = _token()
    chained, token = _chain(body, start)
    first = replace(body.results[0])
    ops = (
        Op("assign", (Literal(True),), (start,)),
        *chained.ops,
        Op("assert", (token, body.results[0]), (first,)),
    )
    return Block(body.arguments, ops, (first, *body.results[1:]))


def _token() -> Variable:
    return Variable("asserted", np.dtype("bool"), ())


def _asserts(block: Block) -> bool:
    return any(op.name == "assert" or any(map(_asserts, op.blocks)) for op in block.ops)


def _chain(block: Block, token: Variable) -> tuple[Block, Variable]:
    ops = []
    for op in block.ops:
        if op.name == "assert" or any(map(_asserts, op.blocks)):
            before, token = token, _token()
            op = _with_token(op, before, token)
        ops.append(op)
    return replace(block, ops=tuple(ops)), token


def _with_token(op: Op, before: Variable, after: Variable) -> Op:
    if op.name == "assert":
        return Op("assert", (op.operands[0], before), (after,))
    if op.name == "while":
        op = replace(op, operands=(op.operands[0], (*variables_in(op.operands[1:]), before)))
        before = _token()
        op = replace(
            op, blocks=(replace(op.blocks[0], arguments=(*op.blocks[0].arguments, before)),)
        )
    chained = (_chain(block, before) for block in op.blocks)
    blocks = tuple(replace(block, results=(*block.results, last)) for block, last in chained)
    return replace(op, results=(*op.results, after), blocks=blocks)
