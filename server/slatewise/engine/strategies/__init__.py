"""One file for each strategy. `kernels.strategy` describes what a strategy must supply."""
