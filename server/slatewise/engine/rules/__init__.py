"""Business rules, one per file. `base.Rule` is their Python side, and `kernels.rule` their compiled side."""
