"""Business rules, which the selection loop applies slot by slot."""
