"""Reads the decision log: explains a slate, replays traffic, and judges an experiment."""
