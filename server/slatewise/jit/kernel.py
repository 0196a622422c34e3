"""Compile each kernel once, cache it on disk, and link kernels by symbol or by address.

Numba normally copies a callee into each caller and optimises it again, so compile times multiply
with every layer and every choice of strategy, similarity and dtype. A `Kernel` is compiled alone,
and compile times add. Kernels run without Numba's reference counting, which costs more than the
arithmetic in short loops; they take memory from an `Arena` instead.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar, cast

import llvmlite.binding
from llvmlite.binding import newpassmanagers
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher, cpu_target
from numba.extending import intrinsic, typeof_impl

from slatewise.jit import cache
from slatewise.jit.errors import KernelError
from slatewise.jit.fingerprint import contents_of, digest_of, is_foreign
from slatewise.jit.lazy import cached_property
from slatewise.jit.levels import runnable_targets
from slatewise.jit.span import Span
from slatewise.jit.types import name_of, numba_type

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_NOT_FROM_PYTHON = "{} can be called only inside a kernel"  # It has no wrapper, so Python would crash.
_KERNELS: dict[str, "Kernel[..., Any]"] = {}  # by symbol
_TYPING = cpu_target.typing_context

# A fork waits for the compiler. Otherwise the child would inherit locks that no thread of its own holds.
if hasattr(os, "register_at_fork"):
    for _lock in (
        llvmlite.binding.ffi.lib._lock._lock,
        global_compiler_lock._lock,
    ):  # The last is taken first.
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def stop_compiler_leak() -> None:
    """Make llvmlite free its pass managers. This affects every user of Numba in the process.

    llvmlite 0.50 hides their destructor behind an empty one of an earlier base class. That leaks up to
    100 MB over a cold start, which a server would then hold for as long as it runs.
    """
    for manager in (newpassmanagers.ModulePassManager, newpassmanagers.FunctionPassManager):
        manager._dispose = newpassmanagers.NewPassManager._dispose


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a small helper that is compiled into the kernels that call it."""
    options = {"no_cpython_wrapper": True, "forceinline": True, **_OPTIONS}
    return _Helper(function, targetoptions=options)


def kernel(function: Callable[P, R]) -> "Kernel[P, R]":
    """Mark a function that other kernels call. Its annotations are its one signature."""
    return Kernel(function, no_cpython_wrapper=True)


def reduction(function: Callable[P, R]) -> "Kernel[P, R]":
    """A `kernel` whose sums may be reordered, so that they vectorise. NaN and infinity still work."""
    return Kernel(function, no_cpython_wrapper=True, fastmath={"reassoc", "contract"})


def entry(function: Callable[P, R]) -> "Kernel[P, R]":
    """A `kernel` that Python calls too, through `.call`. It keeps the GIL, which is quicker."""
    return Kernel(function)


def long_entry(function: Callable[P, R]) -> "Kernel[P, R]":
    """An `entry` that lets other threads run meanwhile."""
    return Kernel(function, nogil=True)


def compile_package(package: str) -> None:
    """Compile every kernel of a package's modules that have been imported so far."""
    for each in list(_KERNELS.values()):
        if each.function.__module__.partition(".")[0] == package:
            each.compile()


class _Helper(CPUDispatcher):  # type: ignore[misc]
    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(_NOT_FROM_PYTHON.format(self.__name__))

    def get_call_template(self, args: Any, keywords: Any) -> Any:
        """Forget which arguments are constants, or Numba would compile a copy for each value."""
        return super().get_call_template(list(map(types.unliteral, args)), keywords)


class Kernel(Generic[P, R]):
    """A function with one signature, compiled when it is first needed. Other types are an error."""

    def __init__(self, function: Callable[P, R], **options: Any) -> None:
        self.function = function
        self._options = options
        self.signature = _signature_of(function)
        self._compiled: Any = None
        self._compiling = False
        self._symbol = f"{function.__module__}.{function.__qualname__}"
        while _KERNELS.setdefault(self._symbol, self) is not self:
            self._symbol += "_"  # A factory makes several kernels of one name.

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Inside a kernel this is a direct call. From Python, `.call` is quicker."""
        return self.call(*args, **kwargs)

    @cached_property
    def call(self) -> Callable[P, R]:
        """The compiled function, which checks its own arguments.

        It bypasses Numba's dispatcher, whose tables of types break when several threads fill them at once.
        """
        if "no_cpython_wrapper" in self._options:
            raise TypeError(_NOT_FROM_PYTHON.format(self.function.__name__))
        return cast(Callable[P, R], self.compile().entry_point)

    def compile(self) -> Any:
        """Compile it now, or load it from the cache. Returns Numba's `CompileResult`."""
        with global_compiler_lock:
            if self._compiling:
                raise KernelError.at(self.function, f"{self.function.__name__} must not be recursive")
            if self._compiled is None:
                self._compiling = True
                try:
                    self._compiled = self._build()
                finally:
                    self._compiling = False
            return self._compiled

    @cached_property
    def address(self) -> int:
        """Where the machine code is, for a `by_address` call."""
        return _address_of(self.compile())

    @cached_property
    def compiled_as(self) -> str:
        """Callers link by symbol, so their machine code depends on nothing more than this."""
        return digest_of(self._symbol, self.signature)

    def require(self, *parameters: Any, returns: Any) -> None:
        """Raise unless it has these annotations. A call `by_address` cannot check them, and would crash."""
        if self.signature != numba_type(returns)(*map(numba_type, parameters)):
            wanted = f"({', '.join(map(name_of, parameters))}) -> {name_of(returns)}"
            raise KernelError.at(self.function, f"{self.function.__name__} must be annotated {wanted}")

    def _build(self) -> Any:
        contents = contents_of(self.function, self.compiled_as, self._options)
        for callee in contents.linked:
            if isinstance(callee, Kernel) and callee is not self:
                callee.compile()  # Its symbol must exist before this kernel is linked.
        if is_foreign(self.function):
            cpu_target.target_context.refresh()  # A plug-in's helpers may need all of Numba's runtime.
        result = self._load_or_compile(contents.digest) if contents.digest else self._compile_as(self._symbol)
        llvmlite.binding.add_symbol(self._symbol, _address_of(result))
        return result

    def _load_or_compile(self, digest: str) -> Any:
        names = [
            f"{self.function.__name__}-{digest}-{digest_of(target)[:12]}" for target in runnable_targets()
        ]
        for name in names:
            if (result := cache.load(name)) is not None:
                return result
        _explain_the_wait()
        result = self._compile_as(names[0])
        cache.save(names[0], result)
        return result

    def _compile_as(self, name: str) -> Any:
        self.function.__qualname__ = name  # Numba names the code after this, so versions must differ in it.
        dispatcher = CPUDispatcher(self.function, targetoptions=_OPTIONS | self._options)
        try:
            dispatcher.compile(self.signature)
        except KernelError:
            raise
        except Exception as error:
            raise KernelError.from_numba(self.function, error) from error
        (result,) = dispatcher.overloads.values()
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
    value.compile()  # A call to a symbol that does not exist would crash.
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
        _check_arguments(symbol or "the kernel", args if symbol else args[1:], signature.args)
        return signature.return_type(types.StarArgTuple.from_types(args)), generate

    typer.__name__ = symbol or "by_address"  # This is what errors call it.
    return intrinsic(typer)


@functools.cache  # It is said once.
def _explain_the_wait() -> None:
    if os.isatty(2):
        print(
            "Slatewise is compiling for this CPU, which can take half a minute. It keeps the result.",
            file=sys.stderr,
        )


def _check_arguments(name: str, given: Any, wanted: Any) -> None:
    if len(given) != len(wanted):
        raise TypingError(f"{name} takes {len(wanted)} arguments, not {len(given)}")
    for one, other in zip(given, wanted, strict=True):
        if isinstance(other, Span) and not other.has_elements_of(one):
            raise TypingError(f"{name} was given {one} where it needs {other}")


def _signature_of(function: Callable[..., Any]) -> Any:
    annotations = inspect.get_annotations(function, eval_str=True)
    names = ("return", *function.__code__.co_varnames[: function.__code__.co_argcount])
    if missing := [name for name in names if name not in annotations]:
        raise KernelError.at(function, f"{function.__name__} needs an annotation for {missing[0]!r}")
    returned, *parameters = (numba_type(annotations[name]) for name in names)
    return returned(*parameters)


def _address_of(result: Any) -> int:
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))
