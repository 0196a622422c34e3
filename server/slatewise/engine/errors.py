"""The errors, which the engine shares with the client."""

from slatewise_client.model.errors import (
    InvalidInput,
    LimitExceeded,
    NotFound,
    SlatewiseError,
    Unavailable,
    quoted,
    unknown,
)

__all__ = ["InvalidInput", "LimitExceeded", "NotFound", "SlatewiseError", "Unavailable", "quoted", "unknown"]
