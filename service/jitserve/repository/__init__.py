"""Which versions should be served, and loading them.

The supervisor scans, plans and manages. Only `version_loader.py` runs in the workers.
"""
