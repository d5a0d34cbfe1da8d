"""What `jitserve.toml` may say, and its checks."""
