"""The decision log: how a server records its slates, and the files' format. docs/decisions.md describes it.

Each server writes two kinds of file. One has every slate as a line of JSON, and is small. The other has
whole requests and responses, and is the first to go when room runs out. Both are made of `blocks`.
"""
