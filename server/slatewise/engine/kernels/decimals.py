"""Reads the decimals that are too long for a key to hold, such as 0.30000000000000004, as `float` would."""

import math

import numpy as np

from slatewise.jit.kernel import entry, inline
from slatewise.jit.types import Floats, InBytes, InInts

_MINUS, _POINT, _ZERO = b"-.0"
_MOST_DECIMALS = 22  # A float holds the powers of ten up to this one exactly.


@inline
def _nearest_float(digits: int, decimals: int) -> float:
    """`digits` / 10**`decimals`, correctly rounded, or NaN in the rare cases that would take more work."""
    fives = 5**decimals
    estimate = digits / (float(fives) * (1 << decimals))
    if digits < 2**53:  # Both are exact, so the quotient was rounded only once.
        return float(estimate)
    # The true value is digits * 2**shift / fives, in units of the estimate's last place.
    bits = np.float64(estimate).view(np.int64)
    significand, shift = bits & (2**52 - 1) | 2**52, 1075 - (bits >> 52) - decimals
    # Both products overflow, but they differ by less than 2 * fives, and so their difference is exact.
    scaled = np.uint64(digits) << np.uint64(shift & 63)
    error = np.int64(scaled - np.uint64(significand) * np.uint64(fives))
    correction = (2 * error + fives) // (2 * fives)  # There is no tie, since `fives` is odd.
    if shift < 0 or not 2**52 < significand + correction < 2**53:
        return math.nan
    return float(np.int64(bits + correction).view(np.float64))


@inline
def _parsed(utf8: InBytes, start: int, end: int) -> float:
    """The number that digits around one point spell, or NaN."""
    negative = utf8[start] == _MINUS
    digits, point = 0, -1
    for at in range(start + negative, end):
        digit = int(utf8[at]) - _ZERO
        if 0 <= digit <= 9 and digits < 10**17:
            digits = 10 * digits + digit
        elif utf8[at] == _POINT and point < 0:
            point = at
        else:
            return math.nan
    if point <= start + negative or end - point - 1 > _MOST_DECIMALS:
        return math.nan
    number = _nearest_float(digits, end - point - 1)
    return -number if negative else number


@entry
def read_long_decimals(utf8: InBytes, starts: InInts, ends: InInts, numbers: Floats) -> int:
    """Replace each NaN whose text, `utf8[starts[i]:ends[i]]`, it can read. Returns how many it did."""
    read = 0
    for row in range(len(numbers)):
        if math.isnan(numbers[row]) and 0 <= starts[row] < ends[row] <= len(utf8):
            numbers[row] = _parsed(utf8, starts[row], ends[row])
            read += not math.isnan(numbers[row])
    return read
