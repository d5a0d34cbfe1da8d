"""Compares a layer with Paddle, or with samples of Paddle's answers. See docs/verify.md."""
