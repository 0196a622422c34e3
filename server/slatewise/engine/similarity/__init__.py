"""One file for each kind of similarity. `kernels.space` describes them, and mixes them."""
