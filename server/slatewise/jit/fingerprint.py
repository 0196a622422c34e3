"""A digest of everything that goes into a kernel's machine code, so that stale code never runs.

Numba's own cache notices an edit to a function's file only. But a kernel also holds copies of the
constants, inline helpers and struct layouts that it names, wherever they are defined, so the digest
follows those names. An edit then recompiles exactly the kernels that it affects.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import _Intrinsic

# The toolchain's digest covers these, so their functions need not be followed.
_TOOLCHAIN = {*sys.stdlib_module_names, "llvmlite", "numba", "numpy"}


def fingerprint(function: Any, *settings: Any) -> str:
    """The digest of a function that is compiled with these `settings`, on this CPU."""
    return _digest(_toolchain(), digest_of(*settings), _function_digest(function))


def digest_of(*values: Any) -> str:
    """The digest of types, signatures or plain data, for a `compiled_as` attribute."""
    return _digest(_describe(values))


def named_values(function: Any) -> Iterator[Any]:
    """The globals, module attributes and closed-over values that a function's code names."""
    names = list(dict.fromkeys(_names(function.__code__)))
    scopes = [function.__globals__]
    for scope in scopes:
        for value in [scope[name] for name in names if name in scope]:
            if not isinstance(value, ModuleType):
                yield value
            elif _is_followed(value.__name__) and not any(vars(value) is each for each in scopes):
                scopes.append(vars(value))
    for cell in function.__closure__ or ():
        yield cell.cell_contents


@cache
def _toolchain() -> str:
    """This package, the libraries that compile, and what they compile for."""
    sources = [source.read_bytes() for source in sorted(Path(__file__).parent.glob("*.py"))]
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    target = cpu_target.target_context.codegen().magic_tuple()
    return _digest(*sources, versions, target, numba.config.BOUNDSCHECK, numba.config.OPT)


_digests: dict[Any, str] = {}


def _function_digest(function: Any) -> str:
    if function not in _digests:
        _digests[function] = "itself"  # This is what a recursive call finds.
        code, defaults = function.__code__, function.__defaults__
        _digests[function] = digest_of(function.__module__, code, defaults, *named_values(function))
    return _digests[function]


def _describe(value: Any) -> Any:
    """Plain data that changes whenever the machine code made from `value` would."""
    match value:
        case CodeType():
            return value.co_qualname, value.co_code, value.co_names, _describe(value.co_consts)
        case tuple() | list():
            return [_describe(each) for each in value]
        case set() | frozenset():
            return sorted(map(repr, value))
        case dict():
            return _describe(list(value.items()))
        case np.ndarray():
            return value.dtype, value.shape, value.tobytes()
        case Dispatcher():
            return _describe(value.py_func), _describe(value.targetoptions)
        case _Intrinsic():
            return _describe(value._defn)
        case Signature():
            return _describe((value.return_type, *value.args))
        case types.ExternalFunction():
            return value.symbol, _describe(value.sig)
        case FunctionType() if _is_followed(value.__module__):
            return _function_digest(value)
        case types.BaseTuple():
            return _describe(value.types)
        case _ if hasattr(value, "compiled_as"):  # Kernels and structs say what their users depend on.
            return value.compiled_as
        case _ if inspect.isroutine(value) or inspect.isclass(value):
            return value.__module__, value.__qualname__
    return repr(value)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_followed(module: str | None) -> bool:
    return (module or "builtins").partition(".")[0] not in _TOOLCHAIN


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
