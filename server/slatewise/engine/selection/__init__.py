"""The one selection loop, which owns ties, rules, history and missing vectors."""
