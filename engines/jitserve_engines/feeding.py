"""A call's inputs, from one list or dict, or from a list of samples."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jitserve_engines.conversion import fit
from jitserve_engines.errors import InputError
from jitserve_engines.signature import Array, TensorSpec

Arguments: TypeAlias = tuple[tuple[Any, ...], Mapping[str, Any]]


def as_arguments(inputs: Any) -> Arguments:
    """Inputs by position and by name. An array alone is the only input."""
    if isinstance(inputs, Mapping):
        return (), {str(name): value for name, value in inputs.items()}
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def binding_problem(
    names: Sequence[str],
    by_position: int,
    by_name: Collection[str],
    optional: Collection[str] = (),
    quote: Callable[[str], str] = "'{}'".format,
) -> str | None:
    """Why a call does not give each input once, in words that follow the function's name."""
    rest = names[by_position:]
    if by_position > len(names):
        return f"got {by_position} inputs"
    if unknown := [name for name in by_name if name not in names]:
        return f"has no input {quote(unknown[0])}"
    if twice := [name for name in by_name if name not in rest]:
        return f"got input '{twice[0]}' twice"
    if missing := [name for name in rest if name not in by_name and name not in optional]:
        return f"is missing input '{missing[0]}'"
    return None


def stack_samples(
    specs: Sequence[TensorSpec], samples: Any, in_order: Callable[..., Sequence[Any]]
) -> list[Array]:
    """A sample is a tuple, a dict, or the value of the only input. It lacks the axis of rows."""
    if scalars := [spec.name for spec in specs if spec.shape == ()]:
        raise InputError(f"input '{scalars[0]}' has no axis for rows. Give whole inputs.")
    if not isinstance(samples, Iterable) or isinstance(samples, Mapping | str):
        raise InputError(f"got a {type(samples).__name__} for samples, expected a list.")
    row_specs = [TensorSpec(s.name, s.dtype, s.shape and s.shape[1:]) for s in specs]
    rows: list[list[Array]] = []
    for number, sample in enumerate(samples):
        is_bare = len(specs) == 1 and not isinstance(sample, tuple | Mapping)
        try:
            values = [sample] if is_bare else in_order(*as_arguments(sample))
            rows.append(list(map(fit, row_specs, values)))
            _check_alike(specs, rows[0], rows[-1])
        except InputError as error:
            raise InputError(f"sample {number}: {error}") from error
    if not rows:
        raise InputError("got no samples. Give at least one.")
    return [fit(spec, np.stack(column)) for spec, *column in zip(specs, *rows, strict=True)]


def _check_alike(specs: Sequence[TensorSpec], first: list[Array], row: list[Array]) -> None:
    for spec, expected, got in zip(specs, first, row, strict=True):
        if got.shape != expected.shape:
            raise InputError(
                f"input '{spec.name}' has shape {list(got.shape)}, but {list(expected.shape)} in "
                "the first sample. Pad them to one shape."
            )
