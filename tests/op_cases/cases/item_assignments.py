"""`x[i] = v` in branches and loops. Paddle 2.6 misruns most of these once they are saved."""

import numpy as np
import paddle
from paddle import nn

from tests.op_cases.case import case, floats, layer_case


def assigned(x):
    """Paddle 2.6 saves the first assignment of a program soundly, and only the later ones not."""
    y = x * 1
    y[0] = 7
    return y


def in_one_branch(x, r):
    y, z = assigned(x), x * 0
    alias = y
    if r[0] > 0.5:
        y[1] = 1
    else:
        z = y * 3
    if r[1] > 0.5:
        y[paddle.to_tensor([0, 2])] = 2
    return y * 1, z, alias + y


def in_every_branch(x, r):
    y = assigned(x)
    if r[0] > 0.8:
        y[1] = 1
        if r[2] > 0.5:
            y[y > 1] = 2
        y[1, 1] = 3
    elif r[0] > 0.5:
        y[2] = y[1] * 2
    elif r[0] > 0.3:
        y = y + 1
    else:
        for i in range(paddle.shape(r)[0]):
            y[i] += r[i]
    return y


def under_two_names(x, r):
    y = assigned(x)
    alias = y
    for i in range(paddle.shape(r)[0]):
        if r[i] > 0.5:
            y[i] = r[i]
    y[0, 0] = 3
    return alias + y


def renamed_by_one_branch(x, r):
    y = assigned(x)
    alias = y
    if r[0] > 0.5:
        y = y + 1
    y[2] = 4
    alias[1] = 5
    return alias * 2 + y


def before_a_return(x, r):
    y = assigned(x)
    if r[0] > 0.5:
        y[1] = 1
        return y
    return y * 2


def mark(y, r):
    if r[0] > 0.5:
        y[1] = 1
    else:
        y[2] = 5


def mark_rows(y, r):
    for i in range(paddle.shape(r)[0]):
        if r[i] > 0.5:
            y[i] = 1


def of_an_argument(x, r):
    y, z = assigned(x), x + 1
    mark(y, r)
    mark_rows(z, r)
    return y * z


def at_each_step(x, r):
    y, total = assigned(x), x * 0
    for i in range(paddle.shape(r)[0]):
        fresh = total + 1
        if r[i] > 0.5:
            y[i] = 1
            fresh[i] = 2
        else:
            y[0] *= 2
        total = total + y * fresh
        y[0, 0] = y[0, 0] + 1
    return y, total


def in_a_loop_of_no_steps(x, r):
    y = assigned(x)
    for i in range((r > 0.5).astype("int32").sum()):
        y[i] = r[i]
    return y


def through_both_names(x, r):
    y = assigned(x)
    alias = y
    if r[0] > 0.5:
        alias[1] = 1
    else:
        y[2] = 2
    alias[0, 1] = 3
    for i in range(paddle.shape(r)[0]):
        y[i, 2] = r[i]
    return y * 10 + alias


def dropped_by_saving(x, r):
    y = assigned(x)
    alias = y
    if r[0] > 0.5:
        alias[1] = 1
    if r[1] > 0.5:
        alias[2] = 2
    return y * 2


def dropped_at_the_end(x, r):
    y = assigned(x)
    alias = y
    if r[0] > 0.5:
        alias[1] = 1
    else:
        y[2] = 2
    y[0, 1] = 3
    return alias * 2


def shared_on_one_path(x, r):
    y = assigned(x)
    alias = y
    if r[0] > 0.5:
        alias = alias + 1
    if r[1] > 0.5:
        y[2] = 2
    return y * 10 + alias


def renamed_by_a_loop(x, r):
    y = assigned(x)
    alias = y
    if r[0] > 0.5:
        y[1] = 1
    for _ in range(paddle.shape(r)[0]):
        alias = alias + 1
    return y * 10 + alias


class PaddedLineReader(nn.Layer):
    """Decodes as SAR and RobustScanner do, with attention kept off each line's padding."""

    def __init__(self):
        super().__init__()
        self.embedding, self.classify = nn.Embedding(5, 4), nn.Linear(4, 5)

    def attend(self, queries, features, ratios):
        logits = paddle.matmul(queries, features)
        width = paddle.shape(logits)[2].astype("int64")
        for line in range(paddle.shape(ratios)[0]):
            used = paddle.ceil(ratios[line] * width.astype("float32")).astype("int64")
            if used < width:
                logits[line, :, used:] = float("-inf")
        return paddle.matmul(nn.functional.softmax(logits), features, transpose_y=True)

    def forward(self, features, ratios):
        tokens = paddle.zeros([paddle.shape(features)[0], 4], "int64")
        steps = []
        for step in range(3):
            glimpse = self.attend(self.embedding(tokens), features, ratios)
            steps.append(self.classify(glimpse[:, step]))
            tokens[:, step + 1] = steps[-1].argmax(1)
        return paddle.stack(steps, 1)


def lines(*ratios):
    return floats(len(ratios), 4, 6), np.float32(ratios)


RATIOS = [(0.9, 0.9, 0.2), (0.6, 0.1, 1), (0.4, 0.7, 0.6), (0.1, 0.2, 0.3), (1, 1, 1)]
FIRST, *MORE = [(floats(3, 4), np.float32(each)) for each in RATIOS]

CASES = {
    **{
        function.__name__: case(function, *FIRST, more=MORE)
        for function in (
            in_one_branch,
            in_every_branch,
            under_two_names,
            before_a_return,
            at_each_step,
            in_a_loop_of_no_steps,
        )
    },
    # Paddle 3 leaves these assignments out of the file.
    "of_an_argument": case(of_an_argument, *FIRST, more=MORE, only="paddle2"),
    "through_both_names": case(through_both_names, *FIRST, more=MORE, only="paddle2"),
    **{
        function.__name__: case(function, *FIRST, only="paddle2", refused=reason)
        for function, reason in (
            (dropped_by_saving, "saving dropped code"),
            (dropped_at_the_end, "saving dropped code"),
            (shared_on_one_path, "one tensor on only some paths"),
            (renamed_by_a_loop, "one tensor on only some paths"),
        )
    },
    # Paddle 2 saves a copy.
    "renamed_by_one_branch": case(renamed_by_one_branch, *FIRST, more=MORE, only="paddle3"),
    "padded_line_reader": layer_case(
        PaddedLineReader, *lines(0.5, 0.3), more=[lines(1, 0.4, 1), lines(1)]
    ),
}
