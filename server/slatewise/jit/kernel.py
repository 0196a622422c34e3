"""Compile each kernel once, cache it on disk, and link kernels by symbol or by address.

Numba normally copies a callee into each caller and optimises it again, so compile times multiply
with every layer and every choice of strategy, similarity and dtype. A `Kernel` is compiled alone,
and compile times add. Kernels run without Numba's reference counting, which costs more than the
arithmetic in short loops; they take memory from an `Arena` instead.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar, cast

import llvmlite.binding
import numba
from llvmlite.binding import newpassmanagers
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.extending import intrinsic, typeof_impl

from slatewise.jit import cache
from slatewise.jit.fingerprint import digest_of, fingerprint, named_values
from slatewise.jit.types import numba_type

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_NOT_FROM_PYTHON = "{} can be called only inside a kernel"  # It has no wrapper, so Python would crash.
_KERNELS: list["Kernel[..., Any]"] = []
_TYPING = cpu_target.typing_context


def stop_compiler_leak() -> None:
    """Make llvmlite free its pass managers. This affects every user of Numba in the process.

    llvmlite 0.50 hides their destructor behind an empty one of an earlier base class. That leaks up to
    100 MB over a cold start, which a server would then hold for as long as it runs.
    """
    for manager in (newpassmanagers.ModulePassManager, newpassmanagers.FunctionPassManager):
        manager._dispose = newpassmanagers.NewPassManager._dispose


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a small helper that is compiled into the kernels that call it."""
    options = {"nopython": True, "no_cpython_wrapper": True, "forceinline": True, **_OPTIONS}
    return _Helper(function, targetoptions=options)


def kernel(function: Callable[P, R]) -> "Kernel[P, R]":
    """Mark a function that other kernels call. Its annotations are its one signature."""
    return Kernel(function, no_cpython_wrapper=True)


def reduction(function: Callable[P, R]) -> "Kernel[P, R]":
    """A `kernel` whose sums may be reordered, so that they vectorise. NaN and infinity still work."""
    return Kernel(function, no_cpython_wrapper=True, fastmath={"reassoc", "contract"})


def entry(function: Callable[P, R]) -> "Kernel[P, R]":
    """A `kernel` that Python calls too, through `.call`. It keeps the GIL: a hand-over costs more."""
    return Kernel(function)


def long_entry(function: Callable[P, R]) -> "Kernel[P, R]":
    """An `entry` that lets other threads run meanwhile."""
    return Kernel(function, nogil=True)


def compile_package(package: str) -> None:
    """Compile every kernel of a package's modules that have been imported so far."""
    for each in _KERNELS:
        if each.function.__module__.partition(".")[0] == package:
            each.compile()


class _Helper(CPUDispatcher):  # type: ignore[misc]
    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(_NOT_FROM_PYTHON.format(self.__name__))

    def get_call_template(self, args: Any, keywords: Any) -> Any:
        """Left alone, Numba compiles it again for each constant that is passed."""
        return super().get_call_template(list(map(types.unliteral, args)), keywords)


class Kernel(Generic[P, R]):
    """A function with one signature, compiled when it is first needed. Other types are an error."""

    def __init__(self, function: Callable[P, R], **options: Any) -> None:
        self.function = function
        self._options = options
        self._symbol = f"{function.__module__}.{function.__qualname__}"
        self.signature = _signature_of(function)
        self._compiled: Any = None
        _KERNELS.append(self)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Inside a kernel this is a direct call. From Python, `.call` is quicker."""
        return self.call(*args, **kwargs)

    @cached_property
    def call(self) -> Callable[P, R]:
        """The compiled function, which checks its own arguments.

        Not Numba's dispatcher, whose tables of types go wrong when several threads fill them at once.
        """
        if "no_cpython_wrapper" in self._options:
            raise TypeError(_NOT_FROM_PYTHON.format(self.function.__name__))
        return cast(Callable[P, R], self.compile().entry_point)

    def compile(self) -> Any:
        """Compile it now, or load it from the cache. Returns Numba's `CompileResult`."""
        with global_compiler_lock:
            self._compiled = self._compiled or self._build()
            return self._compiled

    @cached_property
    def address(self) -> int:
        """Where the machine code is, for a `by_address` call."""
        return _address_of(self.compile())

    @cached_property
    def compiled_as(self) -> str:
        """Callers link by symbol, so their machine code depends on nothing more than this."""
        return digest_of(self._symbol, self.signature)

    def _build(self) -> Any:
        for callee in _callees(self.function):
            callee.compile()  # Its symbol must exist before this kernel is linked.
        digest = fingerprint(self.function, self.compiled_as, self._options)
        name = f"{self.function.__name__}-{digest}"
        result = cache.load(name)
        if result is None:
            self.function.__qualname__ += f"_{digest}"  # Two versions in one process must not share a name.
            dispatcher = numba.njit(**_OPTIONS, **self._options)(self.function)
            dispatcher.compile(self.signature)
            (result,) = dispatcher.overloads.values()
            cache.save(name, result)
        llvmlite.binding.add_symbol(self._symbol, _address_of(result))
        return result

    @cached_property
    def _linked(self) -> Any:
        linked = _caller(self.signature, self._symbol)
        _TYPING.refresh()  # or Numba would not know of it until the next compile
        return _TYPING.resolve_value_type(linked)


def by_address(prototype: Callable[..., R]) -> Callable[..., R]:
    """Turn a prototype into `call(address, *args)`, which calls any kernel with the same annotations."""
    return cast(Callable[..., R], _caller(_signature_of(prototype), None))


@typeof_impl.register(Kernel)  # type: ignore[untyped-decorator]
def _type_of_kernel(value: Kernel[..., Any], context: Any) -> Any:
    return value._linked


def _caller(signature: Any, symbol: str | None) -> Any:
    """An intrinsic that calls `symbol`, or else its first argument, and passes exceptions on."""

    def generate(context: Any, builder: Any, call: Any, packed: Any) -> Any:
        given = list(zip(cgutils.unpack_tuple(builder, packed[0]), call.args[0], strict=True))
        shape = context.call_conv.get_function_type(signature.return_type, signature.args)
        if symbol is None:
            callee = builder.inttoptr(given.pop(0)[0], shape.as_pointer())
        else:
            callee = cgutils.get_or_insert_function(builder.module, shape, symbol)
        args = [
            context.cast(builder, *arg, wanted) for arg, wanted in zip(given, signature.args, strict=True)
        ]
        status, result = context.call_conv.call_function(
            builder, callee, signature.return_type, signature.args, args
        )
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    def typer(typing_context: Any, *args: Any) -> Any:
        return signature.return_type(types.StarArgTuple.from_types(args)), generate

    return intrinsic(typer)


def _signature_of(function: Callable[..., Any]) -> Any:
    annotations = inspect.get_annotations(function, eval_str=True)
    returned = numba_type(annotations.pop("return"))
    return returned(*map(numba_type, annotations.values()))


def _address_of(result: Any) -> int:
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _callees(function: Any) -> Iterator[Kernel[..., Any]]:
    """The kernels that `function` names, itself or through its inline helpers."""
    for value in named_values(function):
        if isinstance(value, Kernel) and value.function is not function:
            yield value
        elif isinstance(value, CPUDispatcher) and value.py_func is not function:
            yield from _callees(value.py_func)
