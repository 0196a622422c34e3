"""What may be passed to a kernel, and how mistakes in one are reported."""

import linecache

import numpy as np
import pytest

from slatewise.jit.arena import Arena, free_since, new, open_arena
from slatewise.jit.errors import KernelError
from slatewise.jit.kernel import entry, inline, kernel
from slatewise.jit.struct import Struct
from slatewise.jit.types import Floats, InIntTable, Ints


@entry
def sum_rows(table: InIntTable, sums: Floats) -> None:
    for row in range(len(table)):
        for column in range(table.shape[1]):
            sums[row] += table[row, column]


TABLE = np.arange(12).reshape(3, 4)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE[1:],
        TABLE[:0],
        TABLE[:1, ::4],
        TABLE.astype(np.longlong),
        TABLE.view(TABLE.dtype.newbyteorder("<")),
        TABLE.view(np.memmap),
        read_only(TABLE),
    ],
    ids=["plain", "a slice", "no rows", "one cell", "an alias", "a stated order", "a subclass", "read-only"],
)
def test_an_array_that_fits_is_read_in_place(table):
    sums = np.zeros(len(table))
    sum_rows.call(table, sums)
    assert sums.tolist() == [sum(row) for row in table.tolist()]


@pytest.mark.parametrize(
    "table",
    [
        TABLE.astype(np.float64),
        TABLE.astype(np.uint64),
        TABLE.astype(np.int32),
        TABLE.astype(object),
        TABLE.astype(TABLE.dtype.newbyteorder()),
        TABLE.ravel(),
        TABLE[None],
        TABLE[:, ::2],
        np.asfortranarray(TABLE),
        TABLE.tolist(),
        np.int64(1),
        None,
    ],
    ids=lambda table: " ".join(str(getattr(table, name, type(table))) for name in ("dtype", "strides")),
)
def test_any_other_argument_is_refused(table):
    sums = np.zeros(3)
    with pytest.raises(TypeError, match="needs a C-contiguous 2-dimensional array of int64"):
        sum_rows.call(table, sums)
    assert not sums.any()


def test_a_read_only_array_is_never_written():
    sums = read_only(np.zeros(3))
    with pytest.raises(TypeError, match="needs a writable C-contiguous 1-dimensional array of float64"):
        sum_rows.call(TABLE, sums)
    assert not sums.any()


@pytest.mark.parametrize("mark", [kernel, inline])
def test_what_only_kernels_can_call_says_so_to_python(mark):
    @mark
    def twice(number: int) -> int:
        return 2 * number

    with pytest.raises(TypeError, match="twice can be called only inside a kernel"):
        twice(3)


def test_kernels_and_structs_from_one_factory_stay_apart():
    def make(number, field_type):
        class Box(Struct):
            value: field_type

        @kernel
        def boxed(arena: Arena) -> float:
            box = new(arena, Box)
            box.value = number
            return box.value

        return boxed

    whole, half = make(1.5, int), make(2.5, float)

    @entry
    def both() -> tuple[float, float]:
        arena = open_arena(256)
        values = whole(arena), half(arena)
        free_since(arena, 0)
        return values

    assert both() == (1, 2.5)


@kernel
def total(numbers: Floats) -> float:
    return numbers[0] + numbers[1]


@inline
def misindexed(numbers):
    return numbers[0.5]


@entry
def recursive(numbers: Ints) -> float:
    return recursive(numbers)


@entry
def wrong_array(numbers: Ints) -> float:
    return total(numbers)


@entry
def wrong_count(numbers: Ints) -> float:
    return total()


@entry
def wrong_name(numbers: Ints) -> float:
    return totl(numbers)  # noqa: F821


@entry
def wrong_helper(numbers: Ints) -> float:
    return misindexed(numbers)


@pytest.mark.parametrize(
    ("wrong", "source", "cause"),
    [
        (recursive, "recursive", "must not be recursive"),
        (wrong_array, "return total(numbers)", r"total was given .*int64.* where it needs .*float64"),
        (wrong_count, "return total()", "total takes 1 argument"),
        (wrong_name, "return totl", "'totl' is not defined"),
        (wrong_helper, "numbers[0.5]", r"getitem\(span.*float64"),
    ],
    ids=["recursion", "array", "count", "name", "helper"],
)
def test_a_mistake_is_reported_with_its_line(wrong, source, cause):
    with pytest.raises(KernelError, match=cause) as caught:
        wrong.compile()
    file, line = caught.value.filename, caught.value.lineno
    assert source in linecache.getline(file, line) + linecache.getline(file, line + 1)
