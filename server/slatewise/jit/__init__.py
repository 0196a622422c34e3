"""How the engine's kernels are compiled, linked and given memory. Nothing here knows about slates."""
