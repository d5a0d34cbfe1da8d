"""Compares a layer with Paddle, or with Paddle's stored answers. See docs/reference/verify.md."""
