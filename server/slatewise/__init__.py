"""Slatewise turns a scorer's candidates into a diverse slate. Start with `slatewise.rerank`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slatewise.engine.errors import InvalidInput as InvalidInput
    from slatewise.engine.errors import LimitExceeded as LimitExceeded
    from slatewise.engine.errors import SlatewiseError as SlatewiseError
    from slatewise.engine.errors import Unavailable as Unavailable
    from slatewise.engine.limits import Limits as Limits
    from slatewise.engine.matrix import SimilarityMatrix as SimilarityMatrix
    from slatewise.engine.pipeline import warm_up as warm_up
    from slatewise.engine.policy import Policy as Policy
    from slatewise.engine.slate import NoteCode as NoteCode
    from slatewise.engine.slate import Slate as Slate
    from slatewise.engine.vectors import Vectors as Vectors
    from slatewise.library import rerank as rerank
    from slatewise.library import rerank_batch as rerank_batch

__version__ = "0.1.0"

# Imported on first use, so that `slatewise --help` does not wait for Numba.
_HOMES = {
    "InvalidInput": "engine.errors",
    "LimitExceeded": "engine.errors",
    "Limits": "engine.limits",
    "NoteCode": "engine.slate",
    "Policy": "engine.policy",
    "SimilarityMatrix": "engine.matrix",
    "Slate": "engine.slate",
    "SlatewiseError": "engine.errors",
    "Unavailable": "engine.errors",
    "Vectors": "engine.vectors",
    "rerank": "library",
    "rerank_batch": "library",
    "warm_up": "engine.pipeline",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slatewise' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"slatewise.{_HOMES[name]}"), name))
