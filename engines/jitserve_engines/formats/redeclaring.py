"""Gives a saved function the input sizes and output names of its owner's settings."""

import dataclasses
from collections.abc import Mapping, Sequence

from jitserve_engines.errors import LoadError
from jitserve_engines.formats.declarations import InputShapes
from jitserve_engines.formats.program import Op, Program


def check_shapes(function: str, shapes: InputShapes, ranks: Mapping[str, int | None]) -> None:
    """`ranks` has each input's, or None where the file leaves it open."""
    for name, shape in shapes.items():
        if name not in ranks:
            raise LoadError(
                f"`shapes` names the input '{name}', but the inputs of function '{function}' are: "
                f"{', '.join(ranks) or 'none'}."
            )
        if ranks[name] not in (None, len(shape)):
            raise LoadError(
                f"`shapes` gives input '{name}' of function '{function}' the {len(shape)} sizes "
                f"{list(shape)}, but its rank is {ranks[name]}. Give one size for each axis."
            )


def check_outputs(function: str, names: Sequence[str], saved: Sequence[str]) -> None:
    if len(names) != len(saved):
        raise LoadError(
            f"`outputs` has {len(names)} names, but function '{function}' has {len(saved)} "
            f"outputs: {', '.join(saved)}. Give one name for each, in that order."
        )


def redeclared(
    function: str, program: Program, shapes: InputShapes, outputs: Sequence[str] | None
) -> Program:
    """Raises `LoadError` if the settings do not fit the program."""
    if outputs is not None:
        check_outputs(function, outputs, program.output_names)
        program = dataclasses.replace(program, output_names=tuple(outputs))
    if not shapes:
        return program
    saved = dict(zip(program.input_names, program.body.arguments, strict=True))
    ranks = {name: None if each.shape is None else len(each.shape) for name, each in saved.items()}
    check_shapes(function, shapes, ranks)
    resized = {name: dataclasses.replace(saved[name], shape=shapes[name]) for name in shapes}
    # The ops go on reading the saved variables. Lowering takes no size from those.
    copies = [Op("assign", (new,), (saved[name],)) for name, new in resized.items()]
    arguments = tuple((saved | resized).values())
    body = dataclasses.replace(program.body, arguments=arguments, ops=(*copies, *program.body.ops))
    return dataclasses.replace(program, body=body)
