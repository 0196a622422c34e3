"""Working memory for one call. It is handed out by moving a cursor, and freed all at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from slatewise.jit.bits import address_of
from slatewise.jit.kernel import inline, kernel
from slatewise.jit.span import Span, make_span
from slatewise.jit.struct import S, Struct, at, size_of
from slatewise.jit.types import Bytes, Floats, Indices, Ints, Singles

_LINE = 64  # Every allocation starts on a cache line.
_malloc = types.ExternalFunction("malloc", types.int64(types.int64))
_free = types.ExternalFunction("free", types.none(types.int64))


class Arena(Struct):
    """Tracks the free part of the newest block of memory. The arena itself is stored in the first block."""

    block: int
    cursor: int
    end: int
    block_size: int


class _Block(Struct):
    previous: int


@intrinsic  # type: ignore[untyped-decorator]
def _view(typing_context: Any, address: Any, count: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = builder.inttoptr(values[0], context.get_data_type(dtype.dtype).as_pointer())
        return make_span(builder, data, [values[1]])

    return Span(dtype.dtype)(types.int64, types.int64, dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def zeroed(typing_context: Any, span: Any) -> Any:
    """`span`, with every element set to 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size = builder.mul(builder.extract_value(values[0], [1, 0]), cgutils.intp_t(span.dtype.bitwidth // 8))
        cgutils.memset(builder, builder.extract_value(values[0], 0), size, 0)
        return values[0]

    return span(span), generate


@inline
def bytes_at(address: int, count: int) -> Bytes:
    """A view of memory that something else owns."""
    return _view(address, count, np.uint8)  # type: ignore[no-any-return]


@inline
def _new_block(previous: int, size: int) -> tuple[int, int]:
    """A block's address, and the aligned start of its `size` usable bytes."""
    block = _malloc(size + 2 * _LINE)
    if block == 0:
        raise MemoryError("out of working memory")
    at(block, _Block).previous = previous
    return block, (block + 2 * _LINE - 1) & -_LINE


@kernel
def open_arena(block_size: int) -> Arena:
    """An arena that grows by `block_size` bytes at a time, or by what a larger allocation needs."""
    block, start = _new_block(0, block_size + _LINE)
    arena = at(start, Arena)
    arena.block, arena.block_size = block, block_size
    arena.cursor, arena.end = start + _LINE, start + _LINE + block_size
    return arena


@kernel
def free_since(arena: Arena, block: int) -> None:
    """Free the blocks that are newer than `block`. With 0 that is all of them, and the arena itself."""
    newest = arena.block
    arena.block = block
    while newest != block:
        previous = at(newest, _Block).previous
        _free(newest)
        newest = previous


@kernel
def allocate(arena: Arena, size: int) -> int:
    """The address of `size` uninitialised bytes."""
    size = (size + _LINE - 1) & -_LINE
    if size > arena.end - arena.cursor:
        arena.block, start = _new_block(arena.block, max(size, arena.block_size))
        if size >= arena.block_size:
            return start
        arena.cursor, arena.end = start, start + arena.block_size
    arena.cursor += size
    return arena.cursor - size


@kernel
def _allocate_zeros(arena: Arena, size: int) -> int:
    return int(address_of(zeroed(bytes_at(allocate(arena, size), size))))


@inline
def new(arena: Arena, kind: type[S]) -> S:
    """A struct whose numbers are 0, whose flags are false and whose arrays are empty."""
    return at(_allocate_zeros(arena, size_of(kind)), kind)


def _array_maker(dtype: Any) -> Callable[[Arena, int], Any]:
    item_size = np.dtype(dtype).itemsize
    return inline(lambda arena, count: _view(allocate(arena, count * item_size), count, dtype))


# Each makes an uninitialised array of `count` elements.
floats: Callable[[Arena, int], Floats] = _array_maker(np.float64)
singles: Callable[[Arena, int], Singles] = _array_maker(np.float32)
ints: Callable[[Arena, int], Ints] = _array_maker(np.int64)
indices: Callable[[Arena, int], Indices] = _array_maker(np.uint32)
flags: Callable[[Arena, int], Bytes] = _array_maker(np.uint8)


@inline
def filled(array: Any, value: float) -> Any:
    """`array`, with every element set to `value`."""
    for index in range(len(array)):
        array[index] = value
    return array
