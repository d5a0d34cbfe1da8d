"""Serves typed Python functions: those in a model's `functions.py`, and the server's own.

Each is a servable that holds no core of a device while it waits. The calls that it makes are
requests like any other. A call has two halves: an `Invocation` on the worker's event loop, and a
`Frame` where the code runs. For users' code that is one of its `processes`.
"""
