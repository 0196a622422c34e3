"""The one spelling of an attribute value."""

from decimal import Decimal
from enum import Enum

import numpy as np
import pytest

from slatewise_client.model.values import spelling

Genre = Enum("Genre", {"JAZZ": "jazz"}, type=str)

SPELLINGS = {
    "true": [True, np.True_, "True", "TRUE", "true"],
    "false": [False, np.False_, "False", "fAlSe"],
    "5": [5, np.uint8(5), 5.0, np.float32(5), Decimal("5.00"), "5.00", "5"],
    "500": [500, 500.0, Decimal("5E+2"), "500.0", "500"],
    "0": [0, -0.0, "-0.0", Decimal("-0.00"), "0.0"],
    "-4.5": [-4.5, "-4.50", Decimal("-4.500")],
    "0.1": [0.1, np.float32(0.1), "0.10"],
    "0.0000001": [1e-7, Decimal("1e-7")],
    "jazz": [Genre.JAZZ, np.str_("jazz")],
}


@pytest.mark.parametrize("expected", SPELLINGS)
def test_equal_values_have_one_spelling(expected):
    for value in SPELLINGS[expected]:
        assert spelling(value) == expected
        assert type(spelling(value)) is str


@pytest.mark.parametrize("text", ["007", "1e3", "05.0", "5.", ".50", "+5.0", "-0", "1.0.0", ""])
def test_other_text_is_unchanged(text):
    assert spelling(text) == text


def test_other_types_are_refused():
    with pytest.raises(TypeError, match="not dict"):
        spelling({})
