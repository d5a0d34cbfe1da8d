"""Runs users' Python in processes of its own, so that whatever it does costs only its own calls.

In the worker, a version's `ProcessPool` gives each call as a `Job` to a `Process`. `main` is the
program at the other end. It imports neither a back end nor the server.
"""
