"""Branches, loops and tensor arrays, as Paddle's conversion of Python code writes them."""

import numpy as np
import paddle
from paddle import nn
from paddle.tensor import array_length, array_read, array_write, create_array
from paddle.tensor.manipulation import tensor_array_to_tensor

from tests.op_cases.case import DIALECT, case, floats, layer_case

POSITIVE = floats(3, 4, low=0.1)
OTHERS = [(-floats(2, 4, low=0.1),), (floats(5, 4, low=1.0),), (floats(1, 4, low=0.0, high=0.1),)]


def on_several(function, **options):
    """Inputs whose sums and lengths differ enough to take every path."""
    return case(function, POSITIVE, more=OTHERS, **options)


def count(n):
    return np.array(n, "int64")


def counted(function, least=0, **options):
    more = [(POSITIVE, count(least)), (floats(2, 4), count(5))]
    return case(function, POSITIVE, count(3), more=more, **options)


def if_without_else(x):
    if x.sum() > 0:
        x = x * 2
    return x + 1


def elif_chain(x):
    total = x.sum()
    if total > 20:
        y, z = x + 1, x * 2
    elif total > 5:
        y, z = x - 1, x
    elif total > 0:
        y, z = x * x, -x
    else:
        y, z = x, x
    return y, z


def nested_ifs(x):
    y = x
    if x.sum() > 0:
        if x.mean() > 1.2:
            y = y + 10
            y = y * y
        else:
            y = y - 10
        y = y * 2
    return y


def branch_shapes_differ(x):
    return x[:, :2] if x.sum() > 0 else paddle.concat([x, x], axis=0)


def branch_ranks_differ(x):
    return (x.sum(axis=0) if x.sum() > 0 else x) * 2


def branch_dtypes_differ(x):
    return x.astype("int64") if x.sum() > 0 else x


def branch_sets_python_values(x):
    scale, flag = 1, False
    if x.sum() > 0:
        scale, flag = 3, True
    if flag:
        x = x + 1
    return x * scale


def set_in_one_branch(x):
    if x.sum() > 0:
        index = x.argmax(axis=1)
    if x.sum() > 0:
        x = x + index.astype("float32").unsqueeze(1)
    return x


def early_return(x):
    if x.sum() < 0:
        return x - 1
    if x.sum() > 20:
        return x * 3
    return x + 1


def early_return_of_two(x):
    if x.sum() < 0:
        return x - 1, x.argmax(axis=1)
    y = x * 2
    return y, y.argmin(axis=1)


def boolean_operators(x):
    if (x.sum() > 0 and x.mean() < 1.2) or not x.max() > 0:
        x = x + 5
    return x


def branch_on_shape(x):
    if paddle.shape(x)[0] > 2:
        x = x[2:]
    return x * 2


def assigns_in_branch(x):
    y = x + 0
    if x.sum() > 0:
        y[:, 0] = 7.0
    return y, x


def switch(x, n):
    branches = {0: lambda: x + 1, 3: lambda: x * 2}
    return paddle.static.nn.switch_case(n, branches, default=lambda: x - 3)


def for_range(x, n):
    for i in range(n):
        x = x * 0.5 + i
    return x


def for_range_backwards(x, n):
    for i in range(n, 0, -2):
        x = x * 0.5 + i
    return x


def for_rows(x):
    total = paddle.zeros([4])
    for row in x:
        total = total * 0.5 + row
    return total


def nested_loops(x, n):
    for i in range(n):
        j = paddle.zeros([], "int64")
        while j < i:
            x = x + 1 if j % 2 == 0 else x * 0.5
            j = j + 1
    return x


def loop_in_branch(x, n):
    if n > 3:
        for _ in range(n):
            x = x + 1
    else:
        x = x * 2
    return x


def break_and_continue(x, n):
    for i in range(n):
        if i == 1:
            continue
        if x.sum() > 20:
            break
        x = x + 1
    return x


def return_in_loop(x, n):
    for _ in range(n):
        x = x + 1
        if x.sum() > 30:
            return x * 2
    return x


def first_set_in_loop(x, n):
    for _ in range(n):
        x = x + 1
        last = x * 2
    return last.sum(axis=1), last


def integers_first_set_in_loop(x, n):
    for _ in range(n):
        x = paddle.sin(x * 3)
        best = x.argmax(axis=1)
    return best + 1


def swaps(x, n):
    a, b = x, x * 2
    for _ in range(n):
        a, b = b + 0, a + b
    return a, b


def grows(x, n):
    y = x
    for _ in range(n):
        y = paddle.concat([y, y[-1:] + 1], axis=0)
    return y


def grows_a_fixed_axis(x, n):
    y = paddle.zeros([1, 4])
    for _ in range(n):
        y = paddle.concat([y, x.mean(axis=0, keepdim=True)], axis=0)
    return y


def assigns_in_loop(x, n):
    table = paddle.zeros([6, 4])
    for i in range(n):
        table[i] = x.sum(axis=0) + i
    return table


def python_counter(x):
    steps = 0
    while x.sum() < 30:
        x = x + 1
        steps += 1
    return x * steps


def increments(x, n):
    i, level = paddle.zeros([1], "int64"), paddle.zeros([1])
    while i < n:
        x = x * 0.5
        i = paddle.increment(i, 2)
        level = paddle.increment(level, 1.5)
    return x, i, level


def collect(x, n):
    rows = []
    for _ in range(n):
        x = x * 0.5 + 1
        rows.append(x)
    return rows


def list_stack(x, n):
    return paddle.stack(collect(x, n), axis=1)


def list_concat(x, n):
    return paddle.concat(collect(x, n), axis=-1)


def list_of_integers(x, n):
    ids = []
    for _ in range(n):
        x = paddle.sin(x * 3)
        ids.append(x.argmax(axis=1))
    return paddle.stack(ids).transpose([1, 0])


def list_read(x, n):
    rows = collect(x, n)
    return rows[0], rows[n - 1], rows[-1] + 1, paddle.full([1], 1, "int64") * len(rows)


def list_read_last(x, n):
    rows = [x]
    for _ in range(n):
        rows.append(rows[-1] + 1)
    return paddle.concat(rows)


def list_read_before_it_is_written(x, n):
    rows = create_array("float32")
    for i in range(n):
        y = x + i
        if i > 0:
            y = y + paddle.nn.functional.softmax(array_read(rows, array_length(rows) - 1))
        array_write(y, array_length(rows), rows)
    return paddle.stack(rows)


def list_slice(x, n):
    return paddle.concat(collect(x, n)[1:3])


def list_overwrite(x, n):
    rows = collect(x, n)
    rows[1] = x * 0
    return paddle.concat(rows)


def list_pop(x, n):
    rows = collect(x, n)
    last = rows.pop()
    first = rows.pop(0)
    return paddle.concat(rows), last, first


def list_in_branch_in_loop(x, n):
    rows = [x]
    for i in range(n):
        if i % 2 == 0:
            rows.append(x + i)
    return paddle.concat(rows)


def list_in_nested_loops(x, n):
    outer = []
    for i in range(n):
        inner = []
        for j in range(i + 1):
            inner.append(x + j)
        outer.append(paddle.concat(inner))
    return paddle.concat(outer)


def array_calls(x, n):
    array = create_array("float32")
    i = paddle.zeros([1], "int64")
    while i < n:
        array_write(x + i.astype("float32"), i, array)
        i = i + 1
    return array_read(array, i - 1), paddle.full([1], 1, "int64") * array_length(array)


def array_sizes(x, use_stack):
    array = create_array("float32", [x, x * 2])
    return tensor_array_to_tensor(array, axis=1, use_stack=use_stack)


def array_lookup(x, n):
    return array_read(create_array("float32", [x, x + 1]), n.reshape([1]))


def asserts_in_branch(x):
    if x.max() > 0:
        assert x.min() > 0
        x = x + 1
    return x * 2


def asserts_in_loop(x, n):
    for _ in range(n):
        assert x.min() > 0
        x = x * 2
    return x


def sums_from_a_number(x, n):
    total = 0.0
    for i in range(n):
        total = total + x * i
    return total


def keeps_the_previous(x, n):
    previous = current = x
    for _ in range(n):
        previous = current + 0
        current = current * 2
    return previous, current


def writes_backwards(x, n):
    array = create_array("float32")
    i = n.reshape([1]) - 1
    while i >= 0:
        array_write(x + i.astype("float32"), i, array)
        i = i - 1
    return paddle.concat(array)


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", paddle.zeros([1]))

    def forward(self, x):
        paddle.assign(self.calls + 1, self.calls)
        return x + self.calls


def prints(x):
    return paddle.static.Print(x * 2, summarize=1) + 1


def branch_on_empty(x):
    return paddle.zeros([4]) if paddle.is_empty(x) else x.sum(axis=0)


def paddle1_branch(x):
    """Before `select_input`, a branch assigned a variable of the block around it."""
    out = x * 1
    branch = paddle.static.nn.control_flow.ConditionalBlock([x.sum() > 0], is_scalar_condition=True)
    with branch.block():
        paddle.assign(x + 5, out)
    return out


def paddle1_loop(x, n):
    i, out = paddle.zeros([1], "int64"), x * 1
    going = i < n
    with paddle.static.nn.control_flow.While(going).block():
        paddle.assign(out * 0.5 + 1, out)
        paddle.increment(i)
        paddle.assign(i < n, going)
    return out


def paddle1_recurrent(x):
    """What `StaticRNN` wrote: a state that decays along the rows of `x`."""
    program = paddle.static.default_main_program()
    outer, first = program.current_block(), x.sum(axis=0)
    block = program._create_block()
    row, before = (block.create_var(name=n, dtype="float32", shape=[4]) for n in (x.name, "before"))
    after = block.create_var(name="after", dtype="float32", shape=[4])
    block.append_op(type="assign", inputs={"X": before * 0.5 + row}, outputs={"Out": after})
    program._rollback()
    out = outer.create_var(name="after", dtype="float32", shape=[-1, 4])
    scopes = outer.create_var(type=paddle.base.core.VarDesc.VarType.STEP_SCOPES)
    outer.append_op(
        type="recurrent",
        inputs={"inputs": [x], "initial_states": [first], "parameters": []},
        outputs={"outputs": [out], "step_scopes": [scopes]},
        attrs={
            "has_states": True,
            "ex_states": ["before"],
            "states": ["after"],
            "sub_block": block,
        },
    )
    return out


class Decoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 4)
        self.norm = nn.BatchNorm1D(4)
        self.words = nn.Embedding(4, 4)

    def forward(self, x, n):
        state, scores = x, []
        for _ in range(n):
            _, state = self.cell(self.words(state.argmax(axis=1)), state)
            scores.append(self.norm(state))
        return paddle.stack(scores, axis=1), self.norm(state)


class Unrolled(nn.Layer):
    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(nn.LSTMCell(4, 3))

    def forward(self, x):
        return self.rnn(x)


class Doubled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, dy):
        return dy * 2


def custom_gradient(x):
    return Doubled.apply(x) + 1


PIR = {"only": "paddle3"}
# Paddle 2 saves these functions with another meaning than it runs them with eagerly.
AS_SAVED = {"oracle": "saved" if DIALECT == "paddle2" else "eager"}
LEGACY = {"only": "paddle2", "oracle": "saved"}
MIXED = np.array([[1, -1, 1, 1]], "float32")

CASES = {
    **{
        function.__name__: on_several(function)
        for function in (
            *(if_without_else, elif_chain, nested_ifs, branch_shapes_differ),
            *(branch_sets_python_values, early_return, early_return_of_two),
            *(boolean_operators, branch_on_shape, assigns_in_branch, for_rows, python_counter),
            custom_gradient,
        )
    },
    **{
        function.__name__: counted(function)
        for function in (
            *(switch, for_range, for_range_backwards, nested_loops, loop_in_branch, swaps, grows),
            *(break_and_continue, grows_a_fixed_axis, increments),
            list_in_branch_in_loop,
        )
    },
    **{
        function.__name__: counted(function, least=1)
        for function in (
            *(first_set_in_loop, integers_first_set_in_loop, list_concat, list_of_integers),
            *(list_in_nested_loops, array_calls),
        )
    },
    **{f.__name__: counted(f, least=4) for f in (list_slice, list_overwrite, list_pop)},
    "list_stack": counted(list_stack, least=1, bad=[(POSITIVE, count(0))]),
    "branch_dtypes_differ": on_several(branch_dtypes_differ, refused="int64", only="paddle2"),
    "array_concat_sizes": on_several(
        lambda x: array_sizes(x, False), only="paddle3", oracle="saved"
    ),
    "array_stack_sizes": on_several(lambda x: array_sizes(x, True), only="paddle3", oracle="saved"),
    "array_lookup": case(array_lookup, POSITIVE, count(1), bad=[(POSITIVE, count(2))]),
    "asserts_in_loop": case(asserts_in_loop, POSITIVE, count(2), bad=[(MIXED, count(1))], **PIR),
    "sums_from_a_number": counted(sums_from_a_number, least=1, **AS_SAVED),
    "keeps_the_previous": counted(keeps_the_previous, **AS_SAVED),
    "assigns_in_loop": counted(assigns_in_loop, least=1, **AS_SAVED),
    "list_read": counted(list_read, least=1, **AS_SAVED),
    "writes_backwards": counted(writes_backwards, least=1, oracle="saved"),
    "list_read_early": counted(list_read_before_it_is_written, least=1, oracle="saved"),
    "counter": layer_case(Counter, POSITIVE, refused="calls before", only="paddle2"),
    "branch_ranks_differ": on_several(branch_ranks_differ, only="paddle2"),
    "set_in_one_branch": on_several(set_in_one_branch, only="paddle2"),
    "return_in_loop": counted(return_in_loop, only="paddle2"),
    "list_read_last": counted(list_read_last, only="paddle3"),
    "asserts_in_branch": case(
        asserts_in_branch, POSITIVE, more=[(-POSITIVE,)], bad=[(MIXED,)], **PIR
    ),
    "prints": case(prints, POSITIVE, oracle="saved"),
    "branch_on_empty": case(branch_on_empty, POSITIVE, more=[(floats(0, 4),)]),
    "paddle1_recurrent": on_several(lambda x: paddle1_recurrent(x), **LEGACY),
    "paddle1_branch": on_several(lambda x: paddle1_branch(x), **LEGACY),
    "paddle1_loop": counted(lambda x, n: paddle1_loop(x, n), **LEGACY),
    "decoder": layer_case(Decoder, POSITIVE, count(3), more=[(floats(2, 4), count(1))]),
    "rnn_of_a_cell": layer_case(
        Unrolled, floats(2, 3, 4), dynamic=(0, 1), more=[(floats(1, 5, 4),)]
    ),
}
