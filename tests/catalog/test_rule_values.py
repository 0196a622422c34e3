"""A rule whose value would silently match nothing."""

import pytest

from slatewise import InvalidInput, Policy
from slatewise.catalog.rule_values import check_rule_values


def ban(value, attribute="genre"):
    return Policy(caps=[{"attribute": attribute, "value": value, "max_count": 0}])


def check(value, cells):
    return check_rule_values(ban(value), {"genre": iter(cells)}.get)


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("Horror", "horror"),
        ("straße", "STRASSE"),
        ("Drama", "Crime Drama"),
        ("horror", "{horror,cult}"),
        ("film noir", '{cult,"Film Noir"}'),
        ("cult", "horror|cult"),
        ("cult", "cult "),
        ("5", "{5,7}"),
        ("c++", "go;c++"),
    ],
)
def test_a_value_that_is_there_only_in_another_form_is_refused(value, cell):
    with pytest.raises(InvalidInput, match=r"^caps\[0\]\.value: ") as refusal:
        check(value, ["comedy", cell, "western"])
    assert repr(value) in str(refusal.value)
    assert repr(cell) in str(refusal.value)


@pytest.mark.parametrize(
    ("value", "cell"),
    [("horror", "horror"), ("true", "True"), ("FALSE", "false"), ("5.0", "5"), ("4.5", "4.50")],
)
def test_a_value_that_is_there_passes_in_silence(value, cell):
    assert check(value, ["comedy", cell]) == []


@pytest.mark.parametrize(("value", "cell"), [("PG", "PG-13"), ("5", "4.5"), ("5", "15"), ("war", "award")])
def test_a_value_that_is_not_there_gets_a_warning(value, cell):
    assert check(value, [cell]) == [f"caps[0].value: no item of the catalog has {value!r} in 'genre'"]


def test_a_value_that_is_there_in_other_forms_too_gets_a_warning():
    (warning,) = check("Drama", ["Crime Drama", "Drama"])
    assert "'Drama' does not match 'Crime Drama'" in warning


def test_quotas_are_checked_and_attributes_from_elsewhere_are_not():
    policy = ban("x", "mood").override({"quotas": [{"attribute": "genre", "value": "Cult", "min_count": 1}]})
    with pytest.raises(InvalidInput, match=r"^quotas\[0\]\.value: .* the table has 'cult'"):
        check_rule_values(policy, {"genre": ["cult"]}.get, "the table")
