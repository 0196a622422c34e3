"""Which edits to a config start a new experiment."""

import pytest

from slatewise.config.provenance import Provenance
from tests.decisions.logs import experiment

CAP = {"attribute": "creator", "max_count": 1}


def ban(*values):
    return {"attribute": "genre", "any_of": list(values), "negate": True}


def design(a, b, weights=(1, 1), salt="salt"):
    config = experiment(dict(zip("ab", weights, strict=True)), salt, a=a, b=b)
    (text,) = {Provenance.of(config, arm, "trial").design for arm in "ab"}
    return text


CONTROL, CAPPED = {"relevance_weight": 1}, {"caps": [CAP], "filters": [ban("x")]}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (CONTROL | {"min_score": 0}, CAPPED | {"min_score": 0}),
        (CONTROL | {"strategy": "dpp"}, CAPPED | {"strategy": "dpp"}),
        (CONTROL | {"filters": [ban("y")]}, CAPPED | {"filters": [ban("y"), ban("x")]}),
        (CONTROL | {"caps": [CAP | {"window": 4}]}, CAPPED | {"caps": [CAP, CAP | {"window": 4}]}),
    ],
)
def test_an_edit_to_all_arms_keeps_the_design(a, b):
    assert design(a, b) == design(CONTROL, CAPPED)


def test_a_value_added_to_each_arms_own_ban_keeps_the_design():
    def banning(*shared):
        return design({"filters": [ban(*shared)]}, {"filters": [ban("b only", *shared)]})

    assert banning("x") == banning("x", "y")


def test_any_other_edit_makes_a_new_design():
    many = list(map(str, range(5000)))
    designs = [
        design(CONTROL, CAPPED),
        design(CAPPED, CONTROL),
        design(CONTROL, CAPPED, weights=(2, 1)),
        design(CONTROL, CAPPED, salt="other"),
        design(CONTROL | {"min_score": 0}, CAPPED),
        design(CONTROL | {"min_score": 0}, CAPPED | {"min_score": 1}),
        design(CONTROL, CAPPED | {"relevance_weight": 0.5}),
        design(CONTROL, CAPPED | {"caps": [CAP | {"max_count": 2}]}),
        design(CONTROL | {"caps": [CAP]}, CAPPED),
        design(CONTROL, CAPPED | {"filters": [ban(*many)]}),
        design(CONTROL, CAPPED | {"filters": [ban(*many[1:])]}),
    ]
    assert len(set(designs)) == len(designs)
    assert max(map(len, designs)) < 1000  # Every block of slates repeats it.
