"""The work of `jitserve compare`."""
