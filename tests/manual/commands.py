"""Each command and its flags, from the texts of `--help`."""

import typer

from jitserve.cli.commands import app
from tests.manual.markdown import code, table


def lines():
    described = set()
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        usage = code(" ".join(["jitserve", name, *map(spelling, arguments)]))
        yield from [f"## {name}", "", usage, "", " ".join(command.help.split()), ""]
        rows = [(code(spelling(each)), default(each), each.help) for each in command.params]
        if new := [row for row in rows if row not in described]:
            yield from table(["Argument", "Default", "Meaning"], new)
        if repeated := [row[0] for row in rows if row in described]:
            yield from [f"As above: {', '.join(repeated)}.", ""]
        described.update(rows)


def spelling(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    names = ", ".join(parameter.opts)
    return names if parameter.metavar in (None, "", "VALUE") else f"{names} {parameter.metavar}"


def default(parameter):
    if isinstance(parameter.show_default, str):
        return code(parameter.show_default)
    if parameter.default is None or parameter.default is False:
        return "required" if parameter.required and parameter.param_type_name == "option" else ""
    return code(str(parameter.default))
