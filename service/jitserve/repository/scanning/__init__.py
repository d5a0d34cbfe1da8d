"""What the served paths hold now, and whether it is still changing. Nothing here loads a model."""
