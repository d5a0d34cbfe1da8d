"""Which versions should be served, and loading them.

The supervisor scans, plans and manages. Only `loading.py` runs in the workers.
"""
