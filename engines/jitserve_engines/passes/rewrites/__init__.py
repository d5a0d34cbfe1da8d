"""One rewrite to a file. `affine`, `formulas` and `linear` hold what several of them share."""
