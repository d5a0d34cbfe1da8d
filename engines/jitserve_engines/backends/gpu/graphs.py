"""A function's graph as GPUs get it, and its place in the compile cache."""

from typing import NamedTuple

from jitserve_engines.backends import failures
from jitserve_engines.errors import DeviceError
from jitserve_engines.storage import cache
from jitserve_engines.storage.compiled import CompiledFunction
from jitserve_engines.storage.store import Span, Store


class CheckedGraph(NamedTuple):
    serialized: bytes
    has_float64: bool


def checked_graph(function: CompiledFunction) -> CheckedGraph:
    """Raises `DeviceError`."""
    key = cache.key_beside(function.store, function.name, "checked for GPUs")
    if key is not None and (store := cache.find(key)) is not None:
        return CheckedGraph(store.read(Span(*store.manifest["graph"])), store.manifest["float64"])
    graph = _with_checks(function)

    def fill(store: Store) -> None:
        store.seal({"graph": store.add(graph.serialized), "float64": graph.has_float64})

    if key is not None:
        cache.build(key, fill)
    return graph


def _with_checks(function: CompiledFunction) -> CheckedGraph:
    import onnx_ir as ir  # A warm start imports no onnx.

    from jitserve_engines.backends.gpu.checks import checked

    try:
        model = checked(function.store.read(function.portable))
    except Exception as error:  # The ONNX libraries raise all kinds.
        raise DeviceError(
            f"the indices of function '{function.name}' cannot be checked on a GPU: "
            f"{failures.plain(str(error))}. Use 'cpu' for this model."
        ) from error
    values = (value for node in model.graph.all_nodes() for value in (*node.inputs, *node.outputs))
    has_float64 = any(value and value.dtype == ir.DataType.DOUBLE for value in values)
    return CheckedGraph(ir.to_proto(model).SerializeToString(), has_float64)
