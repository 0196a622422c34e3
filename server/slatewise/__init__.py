"""Slatewise turns a scorer's candidates into a diverse slate. Start with `slatewise.rerank`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from slatewise_client.model.errors import InvalidInput, LimitExceeded, SlatewiseError, Unavailable
from slatewise_client.model.slate import NoteCode, Slate

if TYPE_CHECKING:
    from slatewise.engine.embeddings import SimilarityMatrix
    from slatewise.engine.limits import Limits
    from slatewise.engine.many import Slates
    from slatewise.engine.policy import Policy
    from slatewise.library import rerank, rerank_batch, rerank_many, warm_up
    from slatewise_client.model.vectors import PackedVectors, Vectors

__version__ = "0.1.0"
__all__ = [
    "InvalidInput",
    "LimitExceeded",
    "Limits",
    "NoteCode",
    "PackedVectors",
    "Policy",
    "SimilarityMatrix",
    "Slate",
    "Slates",
    "SlatewiseError",
    "Unavailable",
    "Vectors",
    "rerank",
    "rerank_batch",
    "rerank_many",
    "warm_up",
]

# These are imported on first use, so that `slatewise --help` does not wait for NumPy or Numba.
_HOMES = {
    "Limits": "slatewise.engine.limits",
    "PackedVectors": "slatewise_client.model.vectors",
    "Policy": "slatewise.engine.policy",
    "SimilarityMatrix": "slatewise.engine.embeddings",
    "Slates": "slatewise.engine.many",
    "Vectors": "slatewise_client.model.vectors",
    "rerank": "slatewise.library",
    "rerank_batch": "slatewise.library",
    "rerank_many": "slatewise.library",
    "warm_up": "slatewise.library",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slatewise' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(_HOMES[name]), name))
