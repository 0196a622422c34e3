"""Clients of a Slatewise server. They need only grpcio, protobuf and NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from slatewise_client.model.errors import (
    DeadlineExceeded,
    InvalidInput,
    MessageTooLarge,
    NotFound,
    Overloaded,
    SlatewiseError,
    TransientError,
    Unavailable,
)
from slatewise_client.model.slate import Applied, Explanation, Measures, Note, NoteCode, Slate

if TYPE_CHECKING:
    from slatewise_client.arguments import History, RerankArguments
    from slatewise_client.client import AsyncClient, Client
    from slatewise_client.connection import Tls
    from slatewise_client.model.arguments import Pin
    from slatewise_client.model.vectors import PackedVectors

__all__ = [
    "Applied",
    "AsyncClient",
    "Client",
    "DeadlineExceeded",
    "Explanation",
    "History",
    "InvalidInput",
    "Measures",
    "MessageTooLarge",
    "NotFound",
    "Note",
    "NoteCode",
    "Overloaded",
    "PackedVectors",
    "Pin",
    "RerankArguments",
    "Slate",
    "SlatewiseError",
    "Tls",
    "TransientError",
    "Unavailable",
]

# These are imported on first use, so that the library can use `model` without loading gRPC.
_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "History": "arguments",
    "PackedVectors": "model.vectors",
    "Pin": "model.arguments",
    "RerankArguments": "arguments",
    "Tls": "connection",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slatewise_client' has no attribute {name!r}")
    return getattr(import_module(f"slatewise_client.{_HOMES[name]}"), name)
