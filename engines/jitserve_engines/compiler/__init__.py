"""From a saved layer to its weight store: lower, rewrite, analyse, correct, check and pack."""
