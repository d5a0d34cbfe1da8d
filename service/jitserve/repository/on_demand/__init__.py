"""The supervisor's part of `--model-memory`: which versions are in memory, and when."""
