"""What a candidate would add to the slate. One strategy a file; `run` is their interface."""
