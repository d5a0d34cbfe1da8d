"""Shortcuts in C, which `hatch_build.py` compiles where there is a compiler.

Each reader takes only the plainest input, and returns None for the rest. The general code then
reads that, as it reads everything in an installation without them. `counting` has twins in Python.
"""

__all__ = ["IS_BUILT", "add_each", "count_commas", "cut_template", "observe"]
__all__ += ["read_into", "read_known", "read_request"]

try:
    from jitserve.wire.compiled.counting import add_each, observe
    from jitserve.wire.compiled.json_numbers import count_commas, read_into
    from jitserve.wire.compiled.plain_request import read_request
    from jitserve.wire.compiled.template import cut_template, read_known
except ImportError:
    IS_BUILT = False
else:
    IS_BUILT = True
