"""What a layer's owner says about its files, in `jitserve.toml` or as arguments of `load`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

from jitserve_engines.errors import LoadError
from jitserve_engines.formats.settings_file import FILE_NAME
from jitserve_engines.tensors.signature import DYNAMIC

InputShapes: TypeAlias = Mapping[str, tuple[int, ...]]
"""By the name of an input."""

_LARGEST_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Declarations:
    skip_forward: bool = False
    """Whether Paddle 2 saved the layer without `forward`, which its files do not show."""
    shapes: Mapping[str, InputShapes] = field(default_factory=dict)
    """By function: the sizes that replace the declared ones."""
    outputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By function: the names that replace the saved ones."""

    @classmethod
    def checked(
        cls, skip_forward: Any, shapes: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> "Declarations":
        """Raises `LoadError` for values of the wrong form."""
        if not isinstance(skip_forward, bool):
            raise LoadError(f"`skip_forward` is {skip_forward!r}, expected true or false.")
        return cls(
            skip_forward,
            {function: _shapes(function, given) for function, given in shapes.items()},
            {function: _names(function, given) for function, given in outputs.items()},
        )

    def updated(self, first: str, skip_forward: Any, shapes: Any, outputs: Any) -> "Declarations":
        """With the arguments of `load`. Those that name no function are for the `first`."""
        is_nested = isinstance(shapes, Mapping) and all(
            isinstance(each, Mapping) for each in shapes.values()
        )
        if shapes is not None and not is_nested:
            shapes = {first: shapes}
        if outputs is not None and not isinstance(outputs, Mapping):
            outputs = {first: outputs}
        return self.checked(
            self.skip_forward if skip_forward is None else skip_forward,
            {**self.shapes, **(shapes or {})},
            {**self.outputs, **(outputs or {})},
        )


def by_function(table: Mapping[str, Any], key: str) -> dict[str, Any]:
    """The values of `key` under each `[functions.NAME]` that has it."""
    functions = table.get("functions", {})
    if not isinstance(functions, dict) or not all(type(f) is dict for f in functions.values()):
        raise LoadError(f"{FILE_NAME}: expected a table [functions.NAME] for each function.")
    return {name: own[key] for name, own in functions.items() if key in own}


def _shapes(function: str, given: Any) -> InputShapes:
    if not isinstance(given, Mapping):
        raise LoadError(
            f"`shapes` of function '{function}' is {given!r}, expected a list of sizes by the "
            "name of each input."
        )
    for name, sizes in given.items():
        if not _is_list(sizes) or not all(map(_is_size, sizes)):
            raise LoadError(
                f"`shapes` of function '{function}' has {sizes!r} for '{name}', expected a list "
                "of sizes, with -1 for any size."
            )
    return {
        str(name): tuple(DYNAMIC if size is None else int(size) for size in sizes)
        for name, sizes in given.items()
    }


def _names(function: str, given: Any) -> tuple[str, ...]:
    if not _is_list(given) or not all(isinstance(n, str) and n and n.isprintable() for n in given):
        raise LoadError(
            f"`outputs` of function '{function}' is {given!r}, expected a list of names."
        )
    if twice := [name for name in given if given.count(name) > 1]:
        raise LoadError(
            f"`outputs` of function '{function}' has '{twice[0]}' twice. Give each its own name."
        )
    return tuple(given)


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _is_size(size: Any) -> bool:
    if isinstance(size, Integral) and not isinstance(size, bool):
        return DYNAMIC <= int(size) <= _LARGEST_SIZE
    return size is None
