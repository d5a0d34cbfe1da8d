"""A call's inputs, from one list or dict, or from a list of samples."""

import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jitserve_engines.advice import did_you_mean
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.conversion import fit
from jitserve_engines.tensors.signature import LEFT_OUT, Array, TensorSpec

Arguments: TypeAlias = tuple[tuple[Any, ...], Mapping[str, Any]]


def as_arguments(inputs: Any) -> Arguments:
    """Inputs by position and by name. An array alone is the only input."""
    if isinstance(inputs, Mapping):
        return (), {str(name): value for name, value in inputs.items()}
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def checked_seed(seed: Any) -> int | None:
    """Raises `InputError` unless it is None or a seed."""
    if seed is None:
        return None
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        is_huge = isinstance(seed, int) and seed.bit_length() > 128
        shown = "too large" if is_huge else reprlib.repr(seed)
        raise InputError(f"'seed' is {shown}, expected a whole number from 0 to {2**64 - 1}.")
    return int(seed)


def split_seed(
    specs: Sequence[TensorSpec], named: Mapping[str, Any]
) -> tuple[Mapping[str, Any], int | None]:
    """A call's inputs by name, and its seed. An input named `seed` keeps that name."""
    if "seed" not in named or any(spec.name == "seed" for spec in specs):
        return named, None
    rest = {name: value for name, value in named.items() if name != "seed"}
    return rest, checked_seed(named["seed"])


def required_of(specs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(spec for spec in specs if not spec.optional)


def in_engine_order(specs: Sequence[TensorSpec], arrays: Mapping[str, Array]) -> list[Array]:
    """The required inputs, and then the optional ones unless all of those are left out."""
    if not any(spec.optional and spec.name in arrays for spec in specs):
        specs = required_of(specs)
    return [arrays.get(spec.name, LEFT_OUT) for spec in specs]


def binding_problem(
    names: Sequence[str],
    by_position: int,
    by_name: Collection[str],
    optional: Collection[str] = (),
    quote: Callable[[str], str] = "'{}'".format,
) -> str | None:
    """Why a call does not give each input once, in sentences that follow the function's name."""
    rest = names[by_position:]
    if by_position > len(names):
        return f"got {by_position} inputs."
    if unknown := [name for name in by_name if name not in names]:
        return f"has no input {quote(unknown[0])}.{did_you_mean(unknown[0], names)}"
    if twice := [name for name in by_name if name not in rest]:
        return f"got input '{twice[0]}' twice."
    if missing := [name for name in rest if name not in by_name and name not in optional]:
        return f"is missing input '{missing[0]}'."
    return None


def stack_samples(
    specs: Sequence[TensorSpec], samples: Any, by_name: Callable[..., Mapping[str, Any]]
) -> list[Array]:
    """A sample is a tuple, a dict, or the value of the only input. It lacks the axis of rows."""
    needed = required_of(specs) or specs
    _check_have_rows(required_of(specs))
    if not isinstance(samples, Iterable) or isinstance(samples, Mapping | str):
        raise InputError(f"got a {type(samples).__name__} for samples, expected a list.")
    row_specs = {s.name: TensorSpec(s.name, s.dtype, s.shape and s.shape[1:]) for s in specs}
    rows: list[dict[str, Array]] = []
    for number, sample in enumerate(samples):
        is_bare = len(needed) == 1 and not isinstance(sample, tuple | Mapping)
        try:
            values = {needed[0].name: sample} if is_bare else by_name(*as_arguments(sample))
            rows.append({name: fit(row_specs[name], value) for name, value in values.items()})
            _check_alike(rows[0], rows[-1])
        except InputError as error:
            raise InputError(f"sample {number}: {error}") from error
    if not rows:
        raise InputError("got no samples. Give at least one.")
    given = [spec for spec in specs if spec.name in rows[0]]
    _check_have_rows(given)
    columns = {s.name: fit(s, np.stack([row[s.name] for row in rows])) for s in given}
    return in_engine_order(specs, columns)


def _check_have_rows(specs: Sequence[TensorSpec]) -> None:
    if scalars := [spec.name for spec in specs if spec.shape == ()]:
        raise InputError(f"input '{scalars[0]}' has no axis for rows. Give whole inputs.")


def _check_alike(first: Mapping[str, Array], row: Mapping[str, Array]) -> None:
    if odd := first.keys() ^ row.keys():
        raise InputError(f"input '{min(odd)}' is in some samples only. Give it in all or in none.")
    for name, got in row.items():
        if got.shape != first[name].shape:
            raise InputError(
                f"input '{name}' has shape {list(got.shape)}, but {list(first[name].shape)} in "
                "the first sample. Pad them to one shape."
            )
