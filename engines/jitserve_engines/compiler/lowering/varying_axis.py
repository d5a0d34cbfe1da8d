"""An axis that is known only at run time. The op then works on axis 1 of a view with three axes."""

from jitserve_engines.compiler.lowering.checks import checked_axes
from jitserve_engines.compiler.lowering.sizes import cut
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC


class VaryingAxis:
    def __init__(self, g: GraphBuilder, like: Tensor, axis: Tensor) -> None:
        self._g, self._rank = g, like.rank
        self._axis = checked_axes(g, g.scalar(g.cast(axis, "int64")), like.rank, "an axis")
        self._before = cut(g, g.shape(like), 0, 0, self._axis)
        self._after = cut(g, g.shape(like), 0, self._axis + 1)

    def fold(self, x: Tensor) -> Tensor:
        """`x` as `[all before the axis, the axis, all after it]`."""
        g = self._g
        size = g.op("Gather", g.shape(x), self._axis)
        fits = g.op("Equal", g.shape(x), g.sizes([self._before, size, self._after]))
        x = g.require(x, fits, "tensors whose sizes differ only on the given axis")
        outer, inner = (g.op("ReduceProd", g.sizes([n, 1])) for n in (self._before, self._after))
        return g.reshape(x, [outer, size, inner]).set_shape([DYNAMIC] * 3)

    def unfold(self, result: Tensor) -> Tensor:
        """Restore the other axes. The op may have resized or dropped axis 1."""
        g = self._g
        unfolded = g.reshape(result, [self._before, g.shape(result, 1, -1), self._after])
        return unfolded.set_shape([DYNAMIC] * (self._rank + result.rank - 3))
