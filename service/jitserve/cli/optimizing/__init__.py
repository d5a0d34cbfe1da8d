"""What `jitserve optimize` does for a model with a task, and what it prints."""
