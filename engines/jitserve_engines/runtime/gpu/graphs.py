"""A function's graph as GPUs get it, and its place in the compile cache."""

from jitserve_engines.errors import DeviceError
from jitserve_engines.runtime import cache, failures
from jitserve_engines.runtime.compiled import CompiledFunction
from jitserve_engines.runtime.store import Span, Store


def cache_key(function: CompiledFunction, *topic: object) -> str | None:
    """None for a function that is not in the cache. A store's name stands for its weights too."""
    if function.store.name.startswith("private-") or cache.cache_folder() is None:
        return None
    return cache.key(function.store.name, function.name, topic)


def checked_graph(function: CompiledFunction) -> bytes:
    """Raises `DeviceError`."""
    key = cache_key(function, "checked for GPUs")
    if key is not None and (store := cache.find(key)) is not None:
        return store.read(Span(*store.manifest["graph"]))

    from jitserve_engines.runtime.gpu.checks import checked  # A warm start imports no onnx.

    try:
        graph = checked(function.store.read(function.portable))
    except Exception as error:  # The ONNX libraries raise all kinds.
        raise DeviceError(
            f"the indices of function '{function.name}' cannot be checked on a GPU: "
            f"{failures.plain(str(error))}. Use 'cpu' for this model."
        ) from error

    def fill(store: Store) -> None:
        store.seal({"graph": store.add(graph)})

    if key is not None:
        cache.build(key, fill)
    return graph
