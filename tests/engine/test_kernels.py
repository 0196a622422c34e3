"""What Python may pass to a kernel. Nothing inside one checks it again."""

import numpy as np
import pytest

from slatewise.jit.kernel import entry, inline, kernel
from slatewise.jit.types import Floats, InIntTable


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
