"""The matrix types, which the engine shares with the client."""

from slatewise_client.model.vectors import Dtype, Vectors

__all__ = ["Dtype", "Vectors"]
