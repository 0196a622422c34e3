"""Mutable records that kernels pass by pointer, laid out as C would lay them out."""

import inspect
import struct
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    typeof_impl,
)

from slatewise.jit.fingerprint import digest_of
from slatewise.jit.span import Span
from slatewise.jit.types import numba_type


class _Pointer(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.compiled_as = digest_of(name, fields)
        super().__init__(name)

    @property
    def key(self) -> str:
        """Numba takes types with one key to be the same, and two structs may share a name."""
        return self.compiled_as

    def layout(self, context: Any) -> Any:
        return ir.LiteralStructType([context.get_data_type(field) for field in self.fields.values()])

    def field(self, context: Any, builder: Any, pointer: Any, name: str) -> Any:
        record = builder.bitcast(pointer, self.layout(context).as_pointer())
        return cgutils.gep_inbounds(builder, record, 0, list(self.fields).index(name))


class _StructClass(type):
    numba_type: _Pointer

    def __init__(cls, *args: Any) -> None:
        super().__init__(*args)
        annotations = inspect.get_annotations(cls, eval_str=True)
        fields = {name: numba_type(annotation) for name, annotation in annotations.items()}
        cls.numba_type = _Pointer(f"{cls.__module__}.{cls.__qualname__}", fields)
        cls.compiled_as = cls.numba_type.compiled_as


class Struct(metaclass=_StructClass):
    """Subclass it and annotate the fields. Instances exist only inside kernels: see `arena.new`."""


S = TypeVar("S", bound=Struct)


class Packed:
    """A `Struct` filled in from Python. Kernels reach it by `at(packed.address, kind)` while this lives.

    A field that is not given, or is None, is zero or empty.
    """

    def __init__(self, kind: type[Struct], **values: Any) -> None:
        codes = ""
        flat: list[Any] = []
        for name, field in kind.numba_type.fields.items():
            value = values.get(name)
            if isinstance(field, Span):
                codes += "q" * (1 + field.ndim)
                flat += [0] * (1 + field.ndim) if value is None else (value.ctypes.data, *value.shape)
            elif isinstance(field, _Pointer):
                codes += "q"
                flat.append(0 if value is None else value.address)
            else:
                codes += {types.int64: "q", types.float64: "d", types.boolean: "?"}[field]
                flat.append(value or 0)
        self._values = values  # The struct points into these.
        self.memory = np.frombuffer(struct.pack(codes, *flat), np.uint8)
        self.address: int = self.memory.ctypes.data


@intrinsic  # type: ignore[untyped-decorator]
def _at(typing_context: Any, address: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return kind.instance_type(types.int64, kind), generate


@intrinsic  # type: ignore[untyped-decorator]
def location(typing_context: Any, record: Any) -> Any:
    """A struct's address; 0 for a field that was never set."""
    return types.int64(record), lambda context, builder, _, values: builder.ptrtoint(
        values[0], cgutils.intp_t
    )


@intrinsic  # type: ignore[untyped-decorator]
def size_of(typing_context: Any, kind: Any) -> Any:
    """The bytes that a kind of struct takes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.intp_t(context.get_abi_sizeof(kind.instance_type.layout(context)))

    return types.int64(kind), generate


at: Callable[[int, type[S]], S] = _at
"""The struct of some kind at an address."""

register_model(_Pointer)(models.OpaqueModel)
typeof_impl.register(_StructClass)(lambda kind, context: types.TypeRef(kind.numba_type))


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Pointer

    def generic_resolve(self, record: _Pointer, name: str) -> Any:
        if name not in record.fields:
            raise TypingError(f"{record.name.rpartition('.')[2]} has no field {name!r}")
        return record.fields[name]


@lower_getattr_generic(_Pointer)  # type: ignore[untyped-decorator]
def _get(context: Any, builder: Any, record: _Pointer, pointer: Any, name: str) -> Any:
    return context.unpack_value(builder, record.fields[name], record.field(context, builder, pointer, name))


@lower_setattr_generic(_Pointer)  # type: ignore[untyped-decorator]
def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    record, given = signature.args
    value = context.cast(builder, values[1], given, record.fields[name])
    context.pack_value(builder, record.fields[name], value, record.field(context, builder, values[0], name))
