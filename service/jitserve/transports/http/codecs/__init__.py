"""Bodies to arrays and arrays to bodies. Pure functions, so any thread or process can run them."""
