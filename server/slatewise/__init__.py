"""Slatewise turns a scorer's candidates into a diverse slate."""
