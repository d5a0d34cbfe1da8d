"""Composes the source code of a random layer, trying each step in eager Paddle as it goes."""

import random
import re
import textwrap
import types

import numpy as np
import paddle

from tests.differential import vocabulary
from tests.op_cases.saving import randomize

HEADER = """\
import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.differential.composing import member, weights
"""
SIZES = ({"N": 2, "H": 8, "W": 6}, {"N": 3, "H": 5, "W": 11}, {"N": 1, "H": 12, "W": 9})
"""The dynamic axes of the three sets of inputs."""

_MOST_ELEMENTS = 20_000
_LARGEST_VALUE = 300


def weights(shape):
    return tuple(shape)


def member(value, seed):
    """A sublayer with random weights, or the parameter that `weights` described."""
    if isinstance(value, paddle.nn.Layer):
        value.eval()
        return randomize(value, seed)
    rng = np.random.default_rng(seed)
    array = np.asarray(rng.uniform(0.4, 1.6, value) * rng.choice([1, 1, -1], value), "float32")
    parameter = paddle.create_parameter(list(value), "float32")
    parameter.set_value(array)
    return parameter


class Placeholders(dict):
    """The values of a template's `{names}`, each chosen when it is first needed."""

    def __init__(self, composer, operand):
        super().__init__()
        self.composer, self.operand, self.rng = composer, operand, composer.rng
        self.shapes = composer.shapes(operand)
        self.rank = len(self.shapes[0])
        self.axes = self.rng.sample(range(self.rank), self.rank)
        if self.rng.random() < 0.6:  # Otherwise few layers would keep their rows apart.
            self.axes.sort(key=lambda axis: axis == 0)

    def __missing__(self, name):
        self[name] = getattr(self, f"_{name}")()
        return self[name]

    def _axis(self):
        return self.axes[0] - self.rng.choice([0, self.rank])

    def _axis2(self):
        return self.axes[1] - self.rng.choice([0, self.rank])

    def _order(self):
        return self.axes[::-1]

    def _fixed(self, axis):
        (size,) = {shape[axis] for shape in self.shapes}
        return size

    def _c(self):
        return self._fixed(1)

    def _last(self):
        return self._fixed(-1)

    def _n(self):
        return self.rng.randint(1, 6)

    def _number(self):
        return self.rng.choice([0.5, 2.0, -1.5, 1.0, 0.1, -1.0, 6.0])

    def _index(self):
        choices = [":", ":", "0", "-1", "1:", ":-1", "::2", "::-1", "1:3", "-2:", ":100", "None"]
        parts = [self.rng.choice(choices) for _ in range(self.rng.randint(1, self.rank))]
        return ", ".join(self.rng.choice([parts, [":", *parts[1:]], ["...", *parts[:2]]]))

    def _peer(self, fits):
        composer = self.composer
        names = [
            name
            for name in composer.names
            if name != self.operand
            and composer.dtype(name) == composer.dtype(self.operand)
            and all(map(fits, composer.shapes(name), self.shapes))
        ]
        return self.rng.choice(names or ["x.flip(-1)" if self.rank else "x"])

    def _twin(self):
        return self._peer(lambda a, b: a == b)

    def _other(self):
        if self.composer.dtype(self.operand) == "float32" and self.rng.random() < 0.3:
            return f"`weights([{self['last']}])`"
        return self._peer(
            lambda a, b: all(1 in (m, n) or m == n for m, n in zip(a[::-1], b[::-1], strict=False))
        )


class Composer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.members, self.steps, self.names = [], [], []
        self.tied = []
        """The result, operand and axis of each step that gives positions of equal entries."""
        self.holder = types.SimpleNamespace()
        self.declared = self._choose_inputs()
        numbers = np.random.default_rng(seed)
        self.samples = [
            tuple(_values(numbers, [sizes.get(n, n) for n in s], kind) for s, kind in self.declared)
            for sizes in SIZES
        ]
        # The second half has the same inputs, slightly disturbed: see `_is_fair`.
        disturbed = [[_disturbed(numbers, array) for array in each] for each in self.samples]
        self.names = [f"x{n}" for n in range(len(self.declared))]
        self.scopes = []
        for inputs in [*self.samples, *disturbed]:
            scope = dict(zip(self.names, map(paddle.to_tensor, inputs), strict=True))
            exec(HEADER, scope)
            self.scopes.append(scope | {"self": self.holder})
        with paddle.no_grad():
            wanted = self.rng.randint(4, 10)
            for _ in range(wanted * 12):
                if len(self.steps) < wanted:
                    self._try_step()

    def shapes(self, name):
        return [tuple(scope[name].shape) for scope in self.scopes[: len(SIZES)]]

    def dtype(self, name):
        return self.scopes[0][name].numpy().dtype.name

    def source(self):
        """A module with the class `Random`."""
        inputs = self.names[: len(self.declared)]
        tied = [f"{result}, {operand} * 2" for result, operand, _ in self.tied]
        unused = [f"{name} * 2" if name in inputs else name for name in self._unused()]
        returned = ", ".join(tied + unused)
        members = "\n".join(["super().__init__()", *self.members])
        body = f"{', '.join(inputs)}, = inputs\n{self._body()}\nreturn [{returned}]"
        return (
            f"{HEADER}\n\nclass Random(nn.Layer):\n"
            f"    def __init__(self):\n{textwrap.indent(members, ' ' * 8)}\n\n"
            f"    def forward(self, *inputs):\n{textwrap.indent(body, ' ' * 8)}\n"
        )

    def ties(self):
        """As ties.py wants them. Each comes first among the outputs, followed by its operand."""
        return [[2 * n, 2 * n + 1, axis] for n, (_, _, axis) in enumerate(self.tied)]

    def _unused(self):
        inputs = self.names[: len(self.declared)]
        return [
            name
            for name in self.names
            if sum(bool(re.search(rf"\b{name}\b", step)) for step in self.steps)
            == (name not in inputs)
        ]

    def _body(self):
        return "\n".join(self.steps)

    def _choose_inputs(self):
        choose = self.rng.choice
        shape, kind = choose(
            [(["N", choose([3, 4, 8]), "H", "W"], "float32")] * 4
            + [(["N", 4, 6, 6], "float32"), (["N", "H", choose([4, 6])], "float32")] * 2
            + [(["N", 4, "W"], "float32"), (["N", choose([4, 6])], "float32")]
            + [(["N", "H"], choose(["int64", "int32"])), (["N", "H", 4], "float64")]
            + [([2, 4, 6], "float32")]
        )
        second = choose([None, None, (shape, kind), (shape[-1:], kind), (shape[:2], "int64")])
        return [(shape, kind), *filter(None, [second])]

    def _templates(self, name):
        dtype, rank = self.dtype(name), len(self.shapes(name)[0])
        if dtype == "bool":
            return [vocabulary.ANY, vocabulary.BOOLEANS, vocabulary.BOOLEANS]
        if dtype.startswith("int"):
            return [vocabulary.ANY, vocabulary.NUMBERS, vocabulary.INTEGERS]
        special = {4: [vocabulary.IMAGES] * 5, 3: [vocabulary.SEQUENCES] * 2}.get(rank, [])
        return [vocabulary.ANY, vocabulary.NUMBERS, vocabulary.FLOATS, vocabulary.FLOATS, *special]

    def _try_step(self):
        choose = self.rng.choice
        operand = self.names[-1] if self.steps and self.rng.random() < 0.7 else choose(self.names)
        result = f"v{len(self.steps)}"
        template = choose(choose(self._templates(operand)))
        code = re.sub(r"<<(.*?)>>", lambda found: choose(found[1].split("|")), template)
        members = []

        def as_member(found):
            number = len(self.members) + len(members)
            members.append(f"self.m{number} = member({found[1]}, {self.rng.randrange(1000)})")
            return f"self.m{number}"

        try:
            chosen = Placeholders(self, operand)
            code = re.sub("`(.*?)`", as_member, code.format_map(chosen))
            code = re.sub(r"\by\b", result, re.sub(r"\bx\b", operand, code))
            code = re.sub(r"\b(d|i|parts|small|mask|lengths)\b", rf"\1_{result}", code)
            exec("\n".join(members), self.scopes[0])
            for scope in self.scopes:
                exec(code, scope)
            is_tied = template in vocabulary.POSITIONS and self._has_ties(operand, chosen["axis"])
            if not (is_tied or self._is_fair(result)):
                return
        except Exception:
            return
        self.members += members
        self.steps.append(code)
        if is_tied:  # No later step may use it, since that would have several answers too.
            self.tied.append((result, operand, chosen["axis"]))
        else:
            self.names.append(result)

    def _has_ties(self, name, axis):
        arrays = (np.sort(scope[name].numpy(), axis) for scope in self.scopes)
        return any((np.diff(array, axis=axis) == 0).any() for array in arrays)

    def _is_fair(self, name):
        """Whether rounding cannot decide the result, as it does for the sign of almost zero."""
        arrays = [scope[name].numpy().astype("float64") for scope in self.scopes]
        return len({array.ndim for array in arrays}) == 1 and all(
            0 < plain.size <= _MOST_ELEMENTS
            and plain.ndim <= 5
            and plain.shape == disturbed.shape
            and np.abs(plain).max() <= _LARGEST_VALUE
            and np.allclose(plain, disturbed, rtol=1e-3, atol=1e-4)
            for plain, disturbed in zip(arrays[: len(SIZES)], arrays[len(SIZES) :], strict=True)
        )


def _values(rng, shape, dtype):
    values = rng.integers(-4, 8, shape) if dtype.startswith("int") else rng.normal(0, 1, shape)
    return values.astype(dtype)


def _disturbed(rng, array):
    if array.dtype.kind != "f":
        return array
    return (array * rng.uniform(1 - 2e-6, 1 + 2e-6, array.shape)).astype(array.dtype)
