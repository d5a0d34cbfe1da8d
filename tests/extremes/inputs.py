"""Turns a valid call into extreme ones: empty axes, sizes that disagree, and extreme values."""

import itertools

import numpy as np

INTEGERS = (0, -1, 1, 7, -(2**63), 2**63 - 1, 2**31 - 1, -(2**31), 2**32, 2**62, 100, -100)
FLOATS = (0.0, -1.0, np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, 1e5, 1e-30)
_MOST_ENTRIES = 6
_MOST_EMPTY_AXES = 5
_MIXTURES = 30
_LARGE = 30_000


def extreme_calls(inputs, random):
    """Pairs of a description and inputs, of which the first is the call itself."""
    shapes, values = list(_shape_changes(inputs, random)), list(_value_changes(inputs))
    changes = [(), *shapes, *values]
    for _ in range(_MIXTURES if values else 0):
        changes.append(random.choice(values) + random.choice(changes))
    wholes = [n for n, array in enumerate(inputs) if array.dtype.kind == "i"]
    for pair in itertools.permutations(wholes[:3], 2):
        changes.append(((filled, pair[0], ..., -(2**63)), (filled, pair[1], ..., -1)))
    return [_applied(change, inputs) for change in dict.fromkeys(changes)]


def other_ranks(inputs):
    """Calls with more or fewer axes."""
    changes = [()]
    for chosen in (range(len(inputs)), *([n] for n in range(len(inputs)))):
        for rank in range(6):
            changes.append(tuple((_with_rank, n, None, rank) for n in chosen))
    return [_applied(change, inputs) for change in dict.fromkeys(changes)]


def large_calls(inputs):
    """Calls with enough rows for several threads. All have the bad value, or the last."""
    calls = []
    for size in {array.shape[0] for array in inputs if array.ndim and array.size}:
        grown = [n for n, array in enumerate(inputs) if array.shape[:1] == (size,)]
        rows = max(size, _LARGE * size // max(inputs[n].size for n in grown))
        large = _applied(tuple((resized, n, 0, rows) for n in grown), inputs)[1]
        for n, array in enumerate(large):
            for number in {"i": (-(2**63), 2**31 - 1), "f": (1e5, 3e9)}.get(array.dtype.kind, ()):
                for place in (array.size - 1, ...):
                    calls.append(_applied(((filled, n, place, number),), large))
    return calls


def _applied(change, inputs):
    inputs, words = list(inputs), {}
    for step, position, where, number in change:
        inputs[position] = step(inputs[position], where, number)
        if step is filled:
            words[f"input {position}{'' if where is ... else f'[{where}]'} = {number}"] = None
    return ", ".join([*words, "shapes " + " ".join(str(list(a.shape)) for a in inputs)]), inputs


def axis_groups(inputs):
    """Axes that may have to be equal, and each alone. One is a position and a number."""
    axes, alike = _axes(inputs), {}
    for n, axis in axes:
        size, rank = inputs[n].shape[axis], inputs[n].ndim
        for key in (("size", size), (size, axis), (size, axis - rank), ("axis", axis), "all"):
            alike.setdefault(key, []).append((n, axis))
    return list(dict.fromkeys(map(tuple, (*alike.values(), *([axis] for axis in axes)))))


def _axes(inputs):
    return [(n, axis) for n, array in enumerate(inputs) for axis in range(array.ndim)]


def _shape_changes(inputs, random):
    axes = _axes(inputs)
    for group in axis_groups(inputs):
        for size in (0, 1, inputs[group[0][0]].shape[group[0][1]] + 3):
            yield tuple((resized, *axis, size) for axis in group)
    yield from _empty_together(inputs)
    for _ in range(_MIXTURES if len(axes) > 2 else 0):
        yield tuple((resized, *axis, 0) for axis in random.sample(axes, random.choice((2, 3))))


def _empty_together(inputs):
    """Every choice of the first input's axes: in it alone, and wherever they recur."""
    shape = inputs[0].shape[:_MOST_EMPTY_AXES] if inputs else ()
    for count in range(2, len(shape) + 1):
        for chosen in itertools.combinations(range(len(shape)), count):
            yield tuple((resized, 0, axis, 0) for axis in chosen)
            alike = ((n, a) for n, a in _axes(inputs) if a in chosen)
            yield tuple((resized, n, a, 0) for n, a in alike if inputs[n].shape[a] == shape[a])


def _value_changes(inputs):
    for n, array in enumerate(inputs):
        numbers = {"i": INTEGERS, "u": INTEGERS, "f": FLOATS, "b": (0, 1), "O": ("",)}
        is_setting = 1 < array.size <= 2 * _MOST_ENTRIES or array.dtype.kind == "i"
        entries = range(array.size) if is_setting else range(0)
        places = (..., *entries[: _MOST_ENTRIES // 2], *entries[-_MOST_ENTRIES // 2 :])
        for place in places if array.size > 1 else (...,):
            for number in numbers.get(array.dtype.kind, ()):
                yield ((filled, n, place, number),)


def resized(array, axis, size):
    if not array.shape[axis]:
        return np.ones((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    return np.take(array, np.arange(size) % array.shape[axis], axis)


def _with_rank(array, _, rank):
    extra = array.ndim - rank
    if extra > 0 and array.size:
        return np.asarray(array[(0,) * extra])
    return array.reshape((1,) * -extra + array.shape)


def filled(array, place, number):
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        number = min(max(number, limits.min), limits.max)
    entries = array.flatten()
    if place is ... or 0 <= place < entries.size:
        entries[place] = number
    return entries.reshape(array.shape)
