"""Whatever the proof accepts among random graphs gives each caller its own answer.

The graphs move the rows about freely and often mix them. Each ends in a reshape or transpose that
gives its output as many rows as the input, so that the shape alone gives nothing away.
"""

import random

import numpy as np

from jitserve_engines.compiler.passes.rewrite import rewrite
from jitserve_engines.compiler.passes.traits import analyse
from jitserve_engines.errors import GraphError
from jitserve_engines.graph import GraphBuilder
from tests.engines.passes.graphs import assert_rows_stay_apart, normal, runner

GRAPHS = 300
END = 2**63 - 1


class RandomGraph:
    def __init__(self, seed):
        self.rng, self.g = random.Random(seed), GraphBuilder()
        self.x = self.g.input("x", "float32", [-1, self.rng.choice([-1, 2]), 4])
        self.values = [self.x]

    def model(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.rng.randint(2, 6)):
            x = self.values[-1]
            y = self.rng.choice(steps)(x, self.rng.randrange(x.rank))
            if y.known_shape:
                self.values.append(y)
        y = self.values[-1]
        y = self.step_swap(y, 0) if self.rng.random() < 0.5 else y
        self.g.output("y", self.g.reshape(y, [self.g.shape(self.x, 0, 1), -1]))
        return self.g.model()

    def sizes(self, x):
        shape = self.g.shape(x)
        return [self.g.op("Gather", shape, [axis]) for axis in range(x.rank)]

    def any_size(self):
        x = self.rng.choice(self.values)
        axis = self.rng.randrange(x.rank)
        return self.g.shape(x, axis, axis + 1)

    def step_swap(self, x, axis):
        order, other = list(range(x.rank)), self.rng.randrange(x.rank)
        order[axis], order[other] = other, axis
        return self.g.op("Transpose", x, perm=order)

    def step_merge(self, x, axis):
        sizes = self.sizes(x)
        return self.g.reshape(x, [*sizes[:axis], -1, *sizes[axis + 2 :]])

    def step_unmerge(self, x, axis):
        sizes, parts = self.sizes(x), self.rng.sample([self.any_size(), -1], 2)
        return self.g.reshape(x, [*sizes[:axis], *parts, *sizes[axis + 1 :]])

    def step_reorder_sizes(self, x, axis):
        return self.g.reshape(x, self.rng.sample(self.sizes(x), x.rank))

    def step_flatten(self, x, axis):
        return self.g.op("Flatten", x, axis=axis)

    def step_tile(self, x, axis):
        count = self.rng.choice([2, self.any_size()])
        repeats = [count if n == axis else 1 for n in range(x.rank)]
        return self.g.op("Tile", x, self.g.sizes(repeats))

    def step_expand(self, x, axis):
        sizes = self.sizes(x)
        sizes.insert(axis, self.any_size())
        return self.g.op("Expand", self.g.op("Unsqueeze", x, [axis]), self.g.sizes(sizes))

    def step_along(self, x, axis):
        if self.rng.random() < 0.5:
            return self.g.op("CumSum", x, axis)
        return self.g.op("Softmax", x, axis=axis)

    def step_centre(self, x, axis):
        return x - self.g.op(self.rng.choice(["ReduceMean", "ReduceMax"]), x, [axis])

    def step_reduce(self, x, axis):
        return self.g.op("ReduceSum", x, [axis], keepdims=self.rng.randrange(2))

    def step_slice(self, x, axis):
        start, end, stride = self.rng.choice([(0, END, 1), (0, 2, 1), (-1, -END, -1), (0, END, 2)])
        return self.g.op("Slice", x, [start], [end], [axis], [stride])

    def step_pad(self, x, axis):
        return self.g.op("Pad", x, self.rng.choice([[1, -1], [0, 0], [1, 0]]), None, [axis])

    def step_gather(self, x, axis):
        return self.g.op("Gather", x, self.rng.choice([0, [0, -1]]), axis=axis)

    def step_sort(self, x, axis):
        return self.g.ops("TopK", 2, x, self.g.shape(x, axis, axis + 1), axis=axis)[0]

    def step_concat(self, x, axis):
        return self.g.op("Concat", x, self.g.op("Sin", x), axis=axis)

    def step_add_earlier(self, x, axis):
        return x + self.g.reshape(self.rng.choice(self.values), self.g.shape(x))

    def step_gram(self, x, axis):
        letters = "abcdefghijk"[: x.rank]
        other = letters.replace(letters[axis], "z")
        kept = "".join(self.rng.sample(letters, self.rng.randint(1, x.rank)))
        return self.g.op("Einsum", x, self.g.op("Cos", x), equation=f"{letters},{other}->{kept}")

    def step_scale_by_size(self, x, axis):
        return x / self.g.cast(self.any_size(), "float32")

    def step_add_positions(self, x, axis):
        positions = self.g.cast(self.g.arange(self.g.size(x, axis)), "float32")
        return x + self.g.reshape(positions, [-1, *[1] * (x.rank - axis - 1)])


def runs_alone(run, calls):
    try:
        return all(run(*call) for call in calls)
    except Exception:  # Random sizes often do not fit, whatever the number of rows.
        return False


def test_every_graph_that_is_accepted_keeps_rows_apart():
    calls = [[normal(rows, 2, 4)] for rows in (2, 1, 3)]
    checked = refused = 0
    for seed in range(GRAPHS):
        try:
            model = RandomGraph(seed).model()
        except GraphError:
            continue
        if analyse(model).mixes_rows is not None:
            refused += 1
        elif runs_alone(run := runner(model), calls):
            assert_rows_stay_apart(run, calls)
            rewrite(model)
            np.testing.assert_allclose(runner(model)(*calls[0]), run(*calls[0]), atol=1e-5)
            checked += 1
    assert min(checked, refused) > GRAPHS / 10
