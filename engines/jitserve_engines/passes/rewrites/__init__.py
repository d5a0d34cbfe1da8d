"""One rewrite to a file. `affine` and `linear` hold what several of them share."""
