"""The parts of `jitserve predict`."""
