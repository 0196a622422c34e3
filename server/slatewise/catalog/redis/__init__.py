"""The Redis catalog: a hash an item, read through a cache."""
