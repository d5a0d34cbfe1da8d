"""What a function is made of, before and after optimisation."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx_ir as ir

from jitserve_engines import formats
from jitserve_engines.advice import did_you_mean
from jitserve_engines.compiler import compiling
from jitserve_engines.errors import NotFoundError
from jitserve_engines.formats.intermediates import Intermediate, intermediates
from jitserve_engines.formats.onnx_file import weights_of
from jitserve_engines.formats.program import Block
from jitserve_engines.formats.versions import find_files
from jitserve_engines.graph.protos import graphs_of
from jitserve_engines.layer import Function
from jitserve_engines.runtime.engine import Run
from jitserve_engines.runtime.trial_runs import accepted_inputs
from jitserve_engines.tensors.inventing import REALISTIC_SIZES
from jitserve_engines.tensors.signature import Array, TensorSpec
from jitserve_engines.tools.building import Graph
from jitserve_engines.tools.profiling import Profile, Profiler


@dataclass(frozen=True)
class Summary:
    name: str
    precision: str
    ops_before: Mapping[str, int]
    """How often each op is in the saved function, the commonest first."""
    ops_after: Mapping[str, int]
    """The same for the kernels that run on this CPU."""
    parameters: int
    parameter_bytes: int
    measured_on: tuple[TensorSpec, ...]
    peak_bytes: int | None
    """The most bytes of intermediate tensors at once. None if no invented input was accepted."""
    values: tuple[Intermediate, ...] = field(repr=False)
    """What `load` can fetch."""


class Subject:
    """One function, read and compiled so that it can be examined."""

    def __init__(self, name: str, saved: formats.SavedLayer) -> None:
        self._saved = saved.functions[name]
        self._model = compiling.lower_function(saved, name)
        self._profiler = Profiler(name, self._model)
        self.function = Function(name, compiling.compile_model(self._model, name=name))

    @classmethod
    def read(
        cls, source: str | os.PathLike[str] | Graph, name: str | None, prefix: str | None = None
    ) -> "Subject":
        """Without `name`, the first function, which is `forward` if there is one."""
        if isinstance(source, Graph):
            functions = {source.name: formats.OnnxFunction(source.model())}
            return cls(source.name, formats.SavedLayer(functions, (), 0))
        files = find_files(source, prefix)
        name = name or next(iter(files.programs))
        if name not in files.programs:
            known = ", ".join(files.programs)
            hint = did_you_mean(name, files.programs)
            raise NotFoundError(f"the layer has no function '{name}'.{hint} It has: {known}.")
        return cls(name, formats.read_layer(files, files.programs.keys() - {name}))

    def invent_inputs(self) -> list[Array] | None:
        return accepted_inputs(self.function.engine, REALISTIC_SIZES)

    def profile(self, inputs: Sequence[Array], runs: int) -> Profile:
        self.function.engine.run(inputs, Run(all_cores=False))  # It explains a refusal.
        return self._profiler.profile(inputs, runs)

    def summary(self, inputs: Sequence[Array] | None, profile: Profile | None) -> Summary:
        if isinstance(self._saved, formats.PaddleFunction):
            before, weights = _paddle_ops(self._saved.program.body), [*self._saved.weights.values()]
        else:
            before, weights = _onnx_ops(self._model), [*weights_of(self._model)]
        pairs = zip(self.function.inputs, inputs or (), strict=False)
        return Summary(
            self.function.name,
            self.function.traits.precision,
            dict(Counter(before).most_common()),
            dict(Counter(_kernels(self._profiler.graph)).most_common()),
            sum(weight.size for weight in weights),
            sum(weight.nbytes for weight in weights),
            tuple(TensorSpec(spec.name, spec.dtype, array.shape) for spec, array in pairs),
            None if profile is None else profile.peak_bytes,
            tuple(intermediates(self._saved)),
        )


def summarize(
    source: str | os.PathLike[str] | Graph,
    function: str | None = None,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    prefix: str | None = None,
) -> Summary:
    """Describe a function of a saved layer, or a graph, which this freezes.

    Memory is measured in one call on `inputs`, or else on invented ones.
    """
    subject = Subject.read(source, function, prefix)
    arrays = subject.invent_inputs() if inputs is None else subject.function.bind_all(inputs)
    return subject.summary(arrays, None if arrays is None else subject.profile(arrays, runs=1))


def _paddle_ops(block: Block) -> Iterator[str]:
    for op in block.ops:
        yield op.saved_as or op.name
        for inner in op.blocks:
            yield from _paddle_ops(inner)


def _onnx_ops(model: ir.Model) -> Iterator[str]:
    return (node.op_type for node in model.graph.all_nodes() if node.op_type != "Constant")


def _kernels(graph: onnx.GraphProto) -> Iterator[str]:
    return (node.op_type for each in graphs_of(graph) for node in each.node)
