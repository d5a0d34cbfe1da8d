"""ONNX models whose callers decide how much memory they take, and a watch on a server's memory."""

import re
import threading
from pathlib import Path

from jitserve_engines.runtime.cgroups import read
from tests.engines.runtime.graphs import save
from tests.serving import children

MIB = 1 << 20

_ONE = "one = Constant<value = float[1] {1}>()"
_LARGEST = "y = ReduceMax<keepdims = 0>"
GRAPHS = {
    # Each of these takes n floats or more, and gives 1.
    "expand": f"(int64[1] n) => (float y) {{ {_ONE} all = Expand(one, n) {_LARGEST}(all) }}",
    "tile": f"(int64[1] n) => (float y) {{ {_ONE} all = Tile(one, n) {_LARGEST}(all) }}",
    "range": """(int64[1] n) => (float y) {
        first = Constant<value = int64 {1}>()
        last = Squeeze(n)
        all = Range(first, last, first)
        least = ReduceMin<keepdims = 0>(all)
        y = Cast<to = 1>(least)
    }""",
    # It keeps 2^16 floats of each step, so no one block shows what it needs.
    "loop": f"""(int64[1] n) => (float y) {{
        {_ONE}
        size = Constant<value = int64[1] {{65536}}>()
        row = Expand(one, size)
        steps = Div(n, size)
        count = Squeeze(steps)
        yes = Constant<value = bool {{1}}>()
        all = Loop(count, yes) <body = body (int64 i, bool go) => (bool on, float[65536] kept) {{
            on = Identity(go)
            step = Cast<to = 1>(i)
            larger = Add(row, step)
            kept = Min(larger, row)
        }}>
        {_LARGEST}(all)
    }}""",
    "attention": """(float[1, n, 1] x) => (float[1, n, 1] y) {
        keys = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        y = MatMul(weights, x)
    }""",
    "ones": f"(int64[1] n) => (float[m] y) {{ {_ONE} y = Expand(one, n) }}",
}
_ONES = f"{_ONE} ones = Expand(one, n)"
# For n floats in the arena, each takes at least twice as much from the heap. It gives n.
ON_THE_HEAP = {
    "non_zero": f"""(int64[1] n) => (int64 y) {{ {_ONES}
        axes = Constant<value = int64[3] {{0, 1, 2}}>()
        deep = Unsqueeze(ones, axes)
        found = NonZero(deep)
        first = Constant<value = int64 {{0}}>()
        row = Gather(found, first)
        y = Size(row)
    }}""",
    "unique": f"""(int64[1] n) => (int64 y) {{ {_ONES}
        values, firsts, inverse = Unique(ones)
        y = Size(inverse)
    }}""",
    "top_k": f"""(int64[1] n) => (int64 y) {{ {_ONES}
        values, order = TopK(ones, n)
        y = Size(order)
    }}""",
    "products": f"""(int64[1] n) => (int64 y) {{ {_ONES}
        axes = Constant<value = int64[2] {{1, 2}}>()
        matrices = Unsqueeze(ones, axes)
        products = MatMul(matrices, matrices)
        found = ReduceSum<keepdims = 0>(products)
        y = Cast<to = 7>(found)
    }}""",
    "strings": f"""(int64[1] n) => (int64 y) {{
        text = Constant<value = string[1] {{"{"a" * 1000}"}}>()
        texts = Tile(text, n)
        hits = RegexFullMatch<pattern = "b">(texts)
        misses = Not(hits)
        found = NonZero(misses)
        y = Size(found)
    }}""",
}


def save_all(root):
    for name, text in (GRAPHS | ON_THE_HEAP).items():
        save(root / name / "model.onnx", text)
    return root


def proportional_bytes(pid):
    """Of a process and all that descend from it."""
    own = re.search(r"^Pss: +(\d+)", read(Path(f"/proc/{pid}/smaps_rollup")), re.MULTILINE)
    return (int(own[1]) << 10 if own else 0) + sum(map(proportional_bytes, children(pid)))


class PeakMemory:
    """Samples a server's memory while it is entered."""

    def __init__(self, pid, seconds=0.05):
        self.bytes = 0
        self._pid, self._seconds = pid, seconds
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def _sample(self):
        while not self._done.wait(self._seconds):
            self.bytes = max(self.bytes, proportional_bytes(self._pid))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
