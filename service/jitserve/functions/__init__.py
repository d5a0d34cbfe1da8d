"""Serves the Python functions in a model's `functions.py`.

Each is a servable with threads of its own, so it holds no core of a device while it waits. The
calls that it makes are requests like any other.
"""
