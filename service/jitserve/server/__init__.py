"""The processes of a server: one supervisor, and the workers that it starts.

The supervisor listens, and decides what is served. Workers accept connections and answer them.
"""
