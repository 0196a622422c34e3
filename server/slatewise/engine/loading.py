"""Imports and compiles a strategy or a similarity, so that a broken plug-in harms only its own users."""

import logging
from functools import cache
from importlib import import_module
from typing import Any

from slatewise.engine.errors import InvalidInput
from slatewise.engine.registry import SIMILARITIES, STRATEGIES, SimilarityKind, Strategy, is_plug_in
from slatewise.jit.kernel import compile_package

SCORE_ORDER = Strategy("slatewise.engine.strategies.score_order")


def compiled_module(name: str, entry: Strategy | SimilarityKind) -> Any:
    """The module of the entry of that name, with its kernels ready."""
    outcome = _module_or_error(entry)
    if isinstance(outcome, Exception):
        cause = str(outcome).strip().partition("\n")[0][:300]
        raise InvalidInput(f"plug-in {name!r} failed to load: {type(outcome).__name__}: {cause}") from outcome
    return outcome


@cache  # failures too: no second call waits for the compiler to fail again
def _module_or_error(entry: Strategy | SimilarityKind) -> Any:
    try:
        module = import_module(entry.module)
        names = ["compare"] if isinstance(entry, SimilarityKind) else ["start", "advance"]
        for name in names + ["refine"] * hasattr(module, "refine"):
            getattr(module, name).compile()
        module.cost  # noqa: B018
    except Exception as error:
        if not is_plug_in(entry):
            raise
        return error
    return module


def warm_up() -> None:
    """Compile or load every kernel, plug-ins' too, so that no later call waits for one."""
    compiled_module("", SCORE_ORDER)
    for registry in (STRATEGIES, SIMILARITIES):
        for name in registry:
            try:
                compiled_module(name, registry[name])
            except InvalidInput as error:
                logging.getLogger("slatewise").warning("%s", error)
    compile_package("slatewise")
