"""`min_relevance_retained`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import slatewise
from tests.engine import generate
from tests.engine.generate import examples, requests
from tests.support import reference_measures
from tests.support.reference import checked, notes_of
from tests.support.reference_scene import Scene

LADDER = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 1]


@pytest.mark.parametrize("strategy", generate.STRATEGIES)
@examples(20)
@given(data=st.data(), floor=st.sampled_from([0.51, 0.9, 0.98, 0.999]), seed=generate.seeds)
def test_the_first_rung_that_meets_the_floor_is_used(strategy, data, floor, seed):
    made = data.draw(requests(strategy=strategy, max_n=30, max_k=8))
    made = generate.with_history(made, seed, 3) if seed % 3 == 0 else made
    slate = checked(made | {"min_relevance_retained": floor})
    own = made["relevance_weight"]
    for weight in [own, *(rung for rung in LADDER if rung > own)]:
        picks = slatewise.rerank(**made | {"relevance_weight": weight}).indices.tolist()
        if reference_measures.relevance_retained(Scene(made), picks) >= floor:
            break
    assert (slate.relevance_weight, slate.indices.tolist()) == (pytest.approx(weight), picks)
    assert "RELEVANCE_FLOOR_UNMET" not in notes_of(slate)


@pytest.mark.parametrize("seed", range(10))
def test_a_floor_of_one_is_within_reach(seed):
    slate = slatewise.rerank(**generate.request(seed, 100, k=20), min_relevance_retained=1)
    assert (slate.measures.overlap, list(slate.notes)) == (1, [])


def test_rules_win_over_the_floor_and_that_is_reported():
    made = generate.request(0, 20, k=3, min_relevance_retained=0.99)
    worst = made["scores"].argmin()
    made["attributes"]["author"][worst] = "new"
    slate = checked(made | {"quotas": [{"attribute": "author", "value": "new", "min_count": 1, "within": 1}]})
    assert (slate.indices[0], slate.relevance_weight) == (worst, 1)
    assert notes_of(slate) == {"RELEVANCE_FLOOR_UNMET": 1}


def test_notes_describe_the_last_attempt_alone():
    made = generate.request(1, 30, k=10, relevance_weight=0, min_relevance_retained=1)
    slate = slatewise.rerank(**made, caps=[{"attribute": "author", "max_count": 1, "soft": True}])
    plain = slatewise.rerank(
        **made | {"relevance_weight": 1, "min_relevance_retained": None},
        caps=[{"attribute": "author", "max_count": 1, "soft": True}],
    )
    assert notes_of(slate) == notes_of(plain) | {"RELEVANCE_FLOOR_UNMET": 1}
