"""Serves the Python functions in a model's `functions.py`.

Each becomes an engine with threads of its own, so the scheduler queues, counts and cancels its
calls as it does a saved function's, while it holds no core of a device.
"""
