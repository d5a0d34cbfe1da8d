"""Times each op of a function on one core, as onnxruntime runs it after all optimisations."""

import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import onnx
import onnx_ir as ir

from jitserve_engines.backends.onnxruntime import sessions
from jitserve_engines.compiler.compiling import compile_models
from jitserve_engines.compiler.passes.rewrite import rewrite
from jitserve_engines.graph.nodes import ORIGIN, SAVED_NAME
from jitserve_engines.graph.protos import graphs_of
from jitserve_engines.runtime import marshalling
from jitserve_engines.tensors.signature import Array
from jitserve_engines.tools.arithmetic import Shape, Work, work_of

Event: TypeAlias = dict[str, Any]

_TAG = re.compile(r"node\[(\d+)\]")
_KERNEL = "_kernel_time"
_MOST_EVENTS = 500_000  # onnxruntime stops recording at a million.
_FUSED_CHAIN = 4


@dataclass(frozen=True)
class OpTime:
    """The kernels of one type that stand for one saved op. Figures are for one call."""

    op: str
    saved_op: str
    kind: str
    """See `Work`."""
    count: int
    seconds: float
    operations: float


@dataclass(frozen=True)
class Profile:
    times: tuple[OpTime, ...]
    """Slowest first. A branch or loop does not include the ops inside it."""
    peak_bytes: int
    """The most bytes of intermediate tensors that were alive at once."""
    events: list[Event]
    """In Chrome's trace format."""


class Profiler:
    """Compiles a copy of the model, whose names lead from a fused kernel back to its nodes."""

    def __init__(self, name: str, model: ir.Model) -> None:
        model = model.clone()
        rewrite(model)
        self._nodes = list(model.graph.all_nodes())
        for output in model.graph.outputs:
            output.metadata_props.setdefault(SAVED_NAME, output.name or "")
        for number, node in enumerate(self._nodes):
            node.name = f"node[{number}]"
            for position, value in enumerate(node.outputs):
                value.name = value.name and f"node[{number}].{position}"
        self._function = compile_models({name: model}).functions[0]
        stored = self._function.store.read(self._function.optimised or self._function.portable)
        self.graph = onnx.load_model_from_string(stored).graph
        """What runs."""
        graphs = graphs_of(self.graph)
        self._kernels = {node.name + _KERNEL: node for each in graphs for node in each.node}
        self._weights: dict[str, Shape] = {
            tensor.name: tuple(tensor.dims) for each in graphs for tensor in each.initializer
        }

    def profile(self, inputs: Sequence[Array], runs: int) -> Profile:
        """`inputs` must be ones that the function accepts. A first run warms up, and is dropped."""
        events = self._record(inputs, 2)
        calls = _calls(events)
        if (runs := min(runs, _MOST_EVENTS // len(events))) > 1:
            calls = _calls(self._record(inputs, 1 + runs))
        calls = calls[1:] or calls
        peak = _peak_bytes(self.graph, calls[0])
        totals: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
        for call, best in zip(calls, _best_times(calls), strict=True):
            for event, own in zip(call[1:], best, strict=True):
                op, saved_op = event["args"]["op_name"], self._saved_op(event)
                operations, kind = self._work(event)
                totals[op, saved_op, kind].update(count=1, microseconds=own, operations=operations)
                event["args"]["flop"] = operations
                event["name"] = f"{op} ({saved_op})" if saved_op else op
        times = [
            OpTime(
                *key,
                round(total["count"] / len(calls)),
                total["microseconds"] / len(calls) / 1e6,
                total["operations"] / len(calls),
            )
            for key, total in totals.items()
        ]
        slowest_first = tuple(sorted(times, key=lambda each: -each.seconds))
        return Profile(slowest_first, peak, [event for call in calls for event in call])

    def _record(self, inputs: Sequence[Array], runs: int) -> list[Event]:
        with tempfile.TemporaryDirectory(prefix="jitserve-profile-") as folder:
            session = sessions.open_profiled(self._function, Path(folder) / "profile")
            names = [argument.name for argument in session.get_inputs()]
            feed = dict(
                zip(names, marshalling.marshal_inputs(self._function.inputs, inputs), strict=False)
            )
            feed |= marshalling.key_feed(names, seed=0)
            for _ in range(runs):
                session.run(None, feed)
            events: list[Event] = json.loads(Path(session.end_profiling()).read_bytes())
        return events

    def _work(self, event: Event) -> Work:
        operands, results = (
            [shape for typed in event["args"].get(key, ()) for shape in typed.values()]
            for key in ("input_type_shape", "output_type_shape")
        )
        if (node := self._kernels.get(event["name"])) is None or not results:
            return Work()
        return work_of(node, operands, results[0], self._weights)

    def _saved_op(self, event: Event) -> str:
        """A fused kernel may be named after its last node, so look back for one of its own type."""
        op = event["args"]["op_name"]
        if (tag := _TAG.search(event["name"])) is None or op.startswith("Reorder"):
            return ""
        node: ir.Node | None = self._nodes[int(tag[1])]
        named = self._nodes[int(tag[1])].metadata_props.get(ORIGIN, "")
        for _ in range(_FUSED_CHAIN):
            if node is None:
                break
            if op.endswith(node.op_type):
                return node.metadata_props.get(ORIGIN, named)
            node = next(iter(node.predecessors()), None)
        return named


def _calls(events: list[Event]) -> list[list[Event]]:
    """Each call's own event, and then those of its kernels, in the order of their starts."""
    calls: list[list[Event]] = []
    kernels: list[Event] = []
    for event in events:  # They come in the order of their ends.
        if event["name"] == "model_run":
            kernels = sorted(kernels, key=lambda each: (each["ts"], -each["dur"]))
            calls.append([{**event, "name": "call"}, *kernels])
            kernels = []
        elif event["name"].endswith(_KERNEL):
            kernels.append(event)
    return calls or [[{"name": "call", "ph": "i", "ts": 0, "dur": 0}, *kernels]]


def _best_times(calls: list[list[Event]]) -> list[list[int]]:
    """For each kernel of each call, its least time at that step: other programs only add time."""
    steps = [list(enumerate(event["name"] for event in call[1:])) for call in calls]
    best: dict[tuple[int, str], int] = {}
    for call, own_steps in zip(calls, steps, strict=True):
        for step, own in zip(own_steps, _own_times(call)[1:], strict=True):
            best[step] = min(own, best.get(step, own))
    return [[best[step] for step in own_steps] for own_steps in steps]


def _own_times(call: list[Event]) -> list[int]:
    """Each event's duration, without the events that lie within it."""
    own = [event["dur"] for event in call]
    enclosing: list[int] = []
    for position, event in enumerate(call[1:], 1):
        while enclosing and event["ts"] >= call[enclosing[-1]]["ts"] + call[enclosing[-1]]["dur"]:
            enclosing.pop()
        if enclosing:
            own[enclosing[-1]] -= event["dur"]
        if event["args"]["op_name"] in ("If", "Loop", "Scan"):
            enclosing.append(position)
    return [max(each, 0) for each in own]


def _peak_bytes(graph: onnx.GraphProto, call: list[Event]) -> int:
    """A node's results live until the last node that reads one of them has run."""
    by_name = {node.name + _KERNEL: node for node in graph.node}
    steps = [(by_name[e["name"]], e) for e in call if e["name"] in by_name]
    last_use = {name: step for step, (node, _) in enumerate(steps) for name in node.input}
    last_use |= {output.name: len(steps) for output in graph.output}
    freed = [0] * (len(steps) + 1)
    alive = peak = 0
    for step, (node, event) in enumerate(steps):
        size = int(event["args"].get("output_size", 0))
        freed[max(last_use.get(name, step) for name in node.output)] += size
        peak = max(peak, alive + size)
        alive += size - freed[step]
    return peak
