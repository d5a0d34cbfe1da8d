"""The range of input shapes that a TensorRT engine is built for."""

from collections.abc import Sequence
from typing import NamedTuple

from jitserve_engines.tensors.signature import DYNAMIC, Array, TensorSpec


class Extent(NamedTuple):
    """The length of every dynamic first axis, and that of all other dynamic axes."""

    rows: int
    size: int

    def shape(self, spec: TensorSpec) -> tuple[int, ...]:
        declared = (DYNAMIC,) if spec.shape is None else spec.shape
        return tuple(
            (self.size if axis else self.rows) if length == DYNAMIC else length
            for axis, length in enumerate(declared)
        )


class Profile(NamedTuple):
    least: Extent
    usual: Extent
    """What TensorRT chooses its kernels for."""
    most: Extent

    def holds(self, specs: Sequence[TensorSpec], inputs: Sequence[Array]) -> bool:
        for spec, array in zip(specs, inputs, strict=True):
            least, most = self.least.shape(spec), self.most.shape(spec)
            if array.ndim != len(least):
                return False
            if not all(a <= n <= b for a, n, b in zip(least, array.shape, most, strict=True)):
                return False
        return True

    def options(self, names: Sequence[str], specs: Sequence[TensorSpec]) -> dict[str, str]:
        """For the provider. `names` are those of the graph's inputs."""
        pairs = zip(names, specs, strict=False)
        dynamic = {name: spec for name, spec in pairs if DYNAMIC in (spec.shape or ())}
        return {
            f"trt_profile_{word}_shapes": ",".join(
                f"{name}:{'x'.join(map(str, extent.shape(spec)))}" for name, spec in dynamic.items()
            )
            for word, extent in zip(("min", "opt", "max"), self, strict=True)
            if dynamic
        }
