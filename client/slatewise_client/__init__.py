"""Clients of a Slatewise server."""
