"""Clients of a Slatewise server. They need only grpcio, protobuf and NumPy."""

from slatewise_client.arguments import History, Request
from slatewise_client.client import AsyncClient, Client
from slatewise_client.connection import Tls
from slatewise_client.errors import (
    DeadlineExceeded,
    InvalidInput,
    MessageTooLarge,
    NotFound,
    Overloaded,
    SlatewiseError,
    TransientError,
    Unavailable,
)
from slatewise_client.slate import Applied, Explanation, Measures, Note, NoteCode, Slate
from slatewise_client.vectors import PackedVectors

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
    "Request",
    "Slate",
    "SlatewiseError",
    "Tls",
    "TransientError",
    "Unavailable",
]
