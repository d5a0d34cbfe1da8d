"""The release's number, apart so that no module imports the package above it."""

__version__ = "0.1.0"
