"""The weight store and the compile cache."""
