"""The one spelling of an attribute value, so that a rule matches it however it was typed."""

from __future__ import annotations

import re
from decimal import Decimal
from enum import Enum

import numpy as np

# A decimal in its plain form. "05.0", "1e3" and "+5.0" may be codes, and are left alone.
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+")


def spelling(value: object) -> str:
    """Return the text by which an attribute value is compared.

    Booleans, and the texts true and false in any letter case, are `true` and `false`. Numbers
    and decimal texts lose trailing zeros: `5`, `5.0` and `"5.00"` are all `5`. An enum member
    stands for its value. Other text is unchanged, and any other type raises `TypeError`.
    """
    if isinstance(value, Enum):
        return spelling(value.value)
    if isinstance(value, str):
        if _DECIMAL.fullmatch(value):
            return _without_trailing_zeros(value)
        lowered = value.lower()
        return lowered if lowered in ("true", "false") else str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        return str(int(value))
    if isinstance(value, float | np.floating):
        # A float prints as the shortest decimal that identifies it at its own precision.
        return _without_trailing_zeros(np.format_float_positional(value))
    if isinstance(value, Decimal):
        return _without_trailing_zeros(format(value, "f"))
    raise TypeError(f"expected a string, a number or a boolean, not {type(value).__name__}")


def _without_trailing_zeros(decimal: str) -> str:
    if "." in decimal:
        decimal = decimal.rstrip("0").removesuffix(".")
    return "0" if decimal == "-0" else decimal
