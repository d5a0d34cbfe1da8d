"""One rewrite to a file. `affine`, `formulas`, `linear` and `sizes` hold what several share."""
