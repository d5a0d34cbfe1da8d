"""What computes. Each back end has a folder."""
