"""Typer's help, without what misleads: a type beside each switch, and doubled brackets."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _bare_switches(self.get_params(ctx))
        super().format_help(ctx, formatter)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """An argument's metavar has its own brackets and dots."""
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        return ["[OPTIONS]", *(each.display_name_raw.upper() for each in arguments)]


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _bare_switches(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _bare_switches(parameters: list[Any]) -> None:
    for each in parameters:
        if isinstance(each, TyperOption) and each.is_flag:
            each.metavar = ""
