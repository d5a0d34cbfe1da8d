"""Where models come from. Each kind of source brings its files to a path that a scan can read.

To add a kind, write a subclass of `Source` in a file of its own, and name it in `registry.py`.
"""
