"""A digest of everything that goes into a kernel's machine code, so that stale code never runs.

Numba's own cache notices an edit to a function's file only. But a kernel also holds copies of the
constants, inline helpers and struct layouts that it names, wherever they are defined, so the digest
follows those names. An edit then recompiles exactly the kernels that it affects.

A kernel that uses anything which cannot be followed has no digest, and is compiled in every process.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.caching import NullCache
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature, templates
from numba.extending import _Intrinsic

_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = {*sys.stdlib_module_names, "llvmlite", "numba", "numpy"}
_PLAIN = (int, float, complex, str, bytes, range, slice, type(None), type(...))
_NAMED_BY_REPR = (*_PLAIN, types.Type, ir.Type, np.dtype, np.ufunc)
_NUMBA_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT", "USING_SVML")


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


# The sources are read at import, while they are still the code that this process runs.
_TOOLCHAIN = _digest(
    [hashlib.sha256(source.read_bytes()).digest() for source in sorted(Path(__file__).parent.glob("*.py"))],
    (sys.version, numba.__version__, llvmlite.__version__, np.__version__),
)


class Contents(NamedTuple):
    """What a function's machine code is made from."""

    digest: str | None
    """None if the function uses something that cannot be followed."""
    linked: list[Any]
    """The kernels and structs that it names, directly or through its helpers."""


def contents_of(function: Any, *settings: Any) -> Contents:
    """Follow every name in a function that is compiled with these `settings`."""
    walk = _Walk()
    description = walk.describe((function, settings))
    if not walk.complete or (is_foreign(function) and _numba_is_extended()):
        return Contents(None, walk.linked)
    numba_settings = [getattr(numba.config, name) for name in _NUMBA_SETTINGS]
    return Contents(_digest(_TOOLCHAIN, numba_settings, description), walk.linked)


def digest_of(*values: Any) -> str:
    """The digest of types, signatures or plain data, for a `compiled_as` attribute."""
    return _digest(_Walk().describe(values))


def is_foreign(function: Any) -> bool:
    """Whether a function comes from neither this project nor the libraries that compile it."""
    return not _in_libraries(function.__module__) and function.__module__.partition(".")[0] != _PACKAGE


class _Walk:
    """A visit to all that can be reached from one function."""

    def __init__(self) -> None:
        self.complete = True
        self.linked: list[Any] = []
        self._visited: dict[Any, int] = {}

    def describe(self, value: Any) -> Any:
        """Plain data that changes whenever the machine code made from `value` would."""
        match value:
            case _ if type(value) in _PLAIN:
                return value
            case tuple() | list():
                return getattr(value, "_fields", None), [self.describe(each) for each in value]
            case set() | frozenset():
                return sorted(repr(self.describe(each)) for each in value)
            case dict():
                return self.describe(list(value.items()))
            case np.ndarray() | np.generic():
                return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
            case Enum():
                return value.name, self.describe(type(value))
            case CodeType():
                arguments = value.co_varnames, value.co_argcount, value.co_kwonlyargcount, value.co_flags
                body = value.co_code, value.co_exceptiontable, value.co_names, value.co_freevars
                return value.co_qualname, arguments, body, self.describe(value.co_consts)
            case ModuleType():
                return value.__name__
            case FunctionType() if not _in_libraries(value.__module__):
                return self._describe_function(value)
            case _ if hasattr(value, "compiled_as"):  # Kernels and structs say what their users depend on.
                self.linked.append(value)
                return value.compiled_as
            case type():
                return self._describe_class(value)
        return self._describe_library_object(value)

    def _describe_function(self, function: Any) -> Any:
        if function in self._visited:
            return "function", self._visited[function]
        self._visited[function] = len(self._visited)
        parts = function.__code__, function.__defaults__, function.__kwdefaults__, *_named_values(function)
        return function.__module__, self.describe(parts)

    def _describe_class(self, kind: Any) -> Any:
        name = kind.__module__, kind.__qualname__
        if issubclass(kind, Enum):
            return name, self.describe({key: member.value for key, member in kind.__members__.items()})
        if hasattr(kind, "_fields"):
            return name, kind._fields, self.describe(kind._field_defaults)
        in_toolchain = _in_libraries(kind.__module__) or kind.__module__.startswith(f"{__package__}.")
        self.complete &= in_toolchain or issubclass(kind, BaseException)
        return name

    def _describe_library_object(self, value: Any) -> Any:
        match value:
            case Dispatcher():
                self.complete &= isinstance(value._cache, NullCache)  # Numba's own cache may be stale.
                declared = () if value._can_compile else value.nopython_signatures
                return self.describe((value.py_func, value.targetoptions, value.locals, declared))
            case _Intrinsic():
                return self.describe(value._defn)
            case Signature():
                return self.describe((value.return_type, *value.args))
            case types.ExternalFunction():
                return value.symbol, self.describe(value.sig)
            case types.BaseTuple():
                return self.describe(value.types)
            case _ if isinstance(value, _NAMED_BY_REPR):
                return repr(value)
        if inspect.isroutine(value) or type(value).__module__ == "numpy":
            module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
            if module and name and _in_libraries(module):
                return module, name
        self.complete = False
        return None


def _named_values(function: Any) -> Iterator[tuple[str, Any]]:
    """The globals, closed-over values and attributes of modules that a function's code names."""
    names = list(dict.fromkeys(_names(function.__code__)))
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    found = [(name, cell.cell_contents) for name, cell in cells]
    found += [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    modules = set()
    for name, value in found:  # The list grows as modules are met.
        yield name, value
        if isinstance(value, ModuleType) and value not in modules and not _in_libraries(value.__name__):
            modules.add(value)
            found += [(each, getattr(value, each)) for each in names if hasattr(value, each)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _numba_is_extended() -> bool:
    """Whether another package has used `@overload` or its kin, whose code no name in a kernel leads to."""
    registry = templates.builtin_registry
    return any(
        isinstance(function, FunctionType) and is_foreign(function)
        for template in (*registry.functions, *registry.attributes)
        for function in (getattr(template, "key", None), getattr(template, "_overload_func", None))
    )


def _in_libraries(module: str | None) -> bool:
    """Whether the versions of Python and of the compiling libraries stand for this module's code."""
    return (module or "builtins").partition(".")[0] in _LIBRARIES
