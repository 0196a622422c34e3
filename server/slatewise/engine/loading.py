"""Checks and compiles the kernels of a strategy, a similarity or a rule.

Kernels are called by address, so a wrong signature would crash. A broken plug-in harms only its own users.
"""

import inspect
import logging
from functools import cache
from importlib import import_module
from numbers import Real
from types import SimpleNamespace
from typing import Any, NamedTuple, get_type_hints

from slatewise.engine.kernels.dots import ScaledRows
from slatewise.engine.kernels.rule import RULE_KERNELS, ActiveRule
from slatewise.engine.kernels.space import Space
from slatewise.engine.kernels.strategy import Run
from slatewise.engine.limits import Shape, slides, window
from slatewise.engine.registry import (
    SIMILARITIES,
    STRATEGIES,
    SimilarityKind,
    Strategy,
    is_plug_in,
    load_failure,
)
from slatewise.engine.rules.base import Rule
from slatewise.jit.errors import KernelError
from slatewise.jit.kernel import Kernel, compile_package
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, Indices
from slatewise_client.model.errors import InvalidInput, unknown

SCORE_ORDER = Strategy("slatewise.engine.strategies.score_order")

_TRIAL_SHAPE = Shape(
    candidates=100, slots=10, history=5, lookback=0, dim=16, widest=2, types=8, capacity=1, dot=6
)


def compiled_module(name: str, entry: Strategy | SimilarityKind) -> Any:
    """What the entry's module defines, with its kernels checked and ready, and with a `cost`."""
    outcome = _module_or_error(entry)
    if isinstance(outcome, Exception):
        raise load_failure(name, entry.module, outcome) from outcome
    return outcome


@cache  # Failures are kept too, so that no second call waits for the compiler to fail again.
def _module_or_error(entry: Strategy | SimilarityKind) -> Any:
    try:
        module = SimpleNamespace(**vars(import_module(entry.module)))
        if isinstance(entry, Strategy):
            _prepare_strategy(module)
        else:
            _prepare_similarity(module, entry)
    except Exception as error:
        if not is_plug_in(entry):
            raise
        return error
    return module


def _prepare_strategy(module: Any) -> None:
    start = _kernel(module, "start").function
    state = inspect.get_annotations(start, eval_str=True)["return"]
    if not (isinstance(state, type) and issubclass(state, Struct)):
        raise KernelError.at(start, "start must return a Struct")
    _compile(module, "start", Run, returns=state)
    _compile(module, "advance", Run, state, returns=bool)
    if hasattr(module, "refine"):
        _compile(module, "refine", Run, state, Indices, returns=None)
    module.cost = getattr(module, "cost", _default_strategy_cost)
    match _try_cost(module.cost, _TRIAL_SHAPE, 10.0):
        case (work, memory) if _is_amount(work) and _is_amount(memory):
            pass
        case other:
            raise KernelError.at(module.cost, f"cost must return (nanoseconds, bytes), not {other!r}")
    if hasattr(module, "refine_cost"):
        _require_nanoseconds(module.refine_cost, _TRIAL_SHAPE, 10.0)


def _prepare_similarity(module: Any, kind: SimilarityKind) -> None:
    _compile(module, "compare", Space, int, Indices, Indices, Floats, returns=None)
    if kind.is_inner_product:
        _compile(module, "vectors", Space, returns=ScaledRows)
    module.cost = getattr(module, "cost", _default_similarity_cost)
    _require_nanoseconds(module.cost, _TRIAL_SHAPE)


class RuleKernels(NamedTuple):
    """The type of a rule's state, and the address of each kernel that it has."""

    state: type[Struct]
    addresses: dict[str, int]


def rule_kernels(rule: Rule) -> RuleKernels:
    """The kernels in a rule's module. A misspelt name would silently turn the rule off, so it is an error."""
    kind: type = type(rule)
    return _kernels_of_kind(kind)


@cache
def _kernels_of_kind(rule: type) -> RuleKernels:
    module = import_module(rule.__module__)
    for name, found in vars(module).items():
        is_own = isinstance(found, Kernel) and found.function.__module__ == rule.__module__
        if is_own and name not in RULE_KERNELS and not name.startswith("_"):
            raise KernelError.at(found.function, unknown("a rule's kernel", name, RULE_KERNELS))
    kernels = {name: _kernel(module, name) for name in RULE_KERNELS if hasattr(module, name)}
    if not kernels:
        raise TypeError(f"{rule.__module__} has none of the kernels {', '.join(RULE_KERNELS)}")
    state = list(inspect.get_annotations(next(iter(kernels.values())).function).values())[1]
    for name in kernels:
        parameters, returns = RULE_KERNELS[name]
        _compile(module, name, ActiveRule, state, *parameters, returns=returns)
    for setting, kind in get_type_hints(rule).items():
        is_scalar = kind in (int, float, bool, int | None, float | None)
        if (
            is_scalar
            and setting in inspect.get_annotations(rule)
            and setting not in inspect.get_annotations(state)
        ):
            raise TypeError(f"{state.__name__} needs a field for the setting {setting} of {rule.__name__}")
    return RuleKernels(state, {name: kernel.address for name, kernel in kernels.items()})


def _kernel(module: Any, name: str) -> Kernel[..., Any]:
    found = getattr(module, name, None)
    if isinstance(found, Kernel):
        return found
    if hasattr(found, "__code__"):
        raise KernelError.at(found, f"{name} must be marked with @kernel")
    raise TypeError(f"it has no @kernel named {name}")


def _compile(module: Any, name: str, *parameters: Any, returns: Any) -> None:
    kernel = _kernel(module, name)
    kernel.require(*parameters, returns=returns)
    kernel.compile()


def _try_cost(function: Any, *arguments: Any) -> Any:
    """Call a cost function once, so that a mistake in it is found before any request."""
    if not callable(function):
        raise TypeError(f"a cost must be a function, not {function!r}")
    try:
        return function(*arguments)
    except TypeError as error:  # Wrong parameters leave no trace of the function in the traceback.
        raise KernelError.at(function, str(error)) from error


def _require_nanoseconds(function: Any, *arguments: Any) -> None:
    if not _is_amount(result := _try_cost(function, *arguments)):
        raise KernelError.at(function, f"{function.__name__} must return nanoseconds, not {result!r}")


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and float(value) >= 0


def _default_strategy_cost(shape: Shape, pair: float) -> tuple[float, float]:
    """A pass over the candidates for each slot, and one for each item of S whenever S is read afresh."""
    passes = shape.slots + window(shape) * (1 + slides(shape))
    return passes * shape.candidates * (pair + 20 + 12 * shape.widest), 64 * (shape.candidates + shape.types)


def _default_similarity_cost(shape: Shape) -> float:
    """A plain loop over two vectors, or over every pair of two items' values."""
    return 100 + 4 * shape.dim + 2 * shape.widest**2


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
